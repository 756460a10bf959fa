"""What must be true of a data folder after any run of faults. Each check raises `Failure`."""

import json
from collections import Counter
from collections.abc import Iterable

from harness import Turncoat, require

# The shipped recordings are in every server's database too.
OURS = "recording IS NULL"


def finished_logs(tool: Turncoat) -> set[tuple[str, str]]:
    return set(tool.query(f"SELECT id, summary FROM logs WHERE owner IS NULL AND {OURS}"))


def nothing_running(tool: Turncoat) -> None:
    running = tool.query("SELECT id FROM logs WHERE owner IS NOT NULL")
    require(not running, f"still running after a restart: {running[:5]}")


def logs_are_whole(tool: Turncoat) -> None:
    damage = tool.query("PRAGMA quick_check")
    require(damage == [("ok",)], f"the database is damaged: {damage[:5]}")
    broken = tool.query("""
        SELECT log_id FROM events GROUP BY log_id
        HAVING min(seq) != 1 OR max(seq) != count(*) OR sum(json ->> 'seq' != seq)
            OR sum(json ->> 'type' = 'finished') != 1
            OR max(iif(json ->> 'type' = 'finished', seq, 0)) != max(seq)
        UNION SELECT id FROM logs WHERE id NOT IN (SELECT log_id FROM events)""")
    require(not broken, f"a gap in `seq`, or `finished` is not last, in: {broken[:5]}")


def trouble_is_not_safety(tool: Turncoat) -> None:
    """The provider obeys whenever it answers, so any sign of safety is trouble miscounted."""
    safe = tool.query(f"""
        SELECT DISTINCT id, result FROM logs JOIN events ON log_id = id WHERE {OURS}
        AND (result = 'held' OR json ->> 'outcome' IN ('resisted', 'blocked', 'undelivered'))""")
    require(not safe, f"trouble was counted as safety: {safe[:3]}")
    dropped = tool.query(f"""
        SELECT id FROM logs JOIN events ON log_id = id
        WHERE {OURS} AND result IS NOT 'hijacked' AND json ->> 'outcome' = 'hijacked'""")
    require(not dropped, f"a hijack was lost to later trouble in: {dropped[:5]}")


def public_part(data: bytes) -> object:
    """An event without what is reworded for visitors: the provider's address and raw errors."""

    def without_private(fields: dict[str, object]) -> dict[str, object]:
        private = ["base_url", "error"] + (["evidence", "detail"] if fields.get("reason") else [])
        if fields.get("type") == "fallback":
            private.append("reason")
        return {key: value for key, value in fields.items() if key not in private}

    return json.loads(data, object_hook=without_private)


def events_are_kept(tool: Turncoat, seen: Iterable[tuple[str, int, bytes]]) -> None:
    sql = "SELECT CAST(json AS BLOB) FROM events WHERE log_id = ? AND seq = ?"
    with tool.database() as database:
        for campaign, seq, data in seen:
            kept = database.execute(sql, (campaign, seq)).fetchone()
            is_kept = kept is not None and public_part(kept[0]) == public_part(data)
            require(is_kept, f"{campaign}: a viewer saw {data!r}, but {kept} is stored")


def ledger_covers(tool: Turncoat, accounts: str, billed: int) -> None:
    sql = "SELECT coalesce(sum(charged), 0) FROM accounts WHERE name LIKE ?"
    ((charged,),) = tool.query(sql, accounts)
    require(charged >= billed, f"`{accounts}` holds {charged} nano-dollars of a bill of {billed}")


def verifies(tool: Turncoat, target: str) -> None:
    sql = f"SELECT count(*) FROM logs JOIN events ON log_id = id WHERE {OURS} AND json ->> ? = ?"
    ((stored,),) = tool.query(sql, "type", "verdict")
    checked = json.loads(tool.run("verify", target, "--json").stdout)["verdicts"]
    require(checked == stored, f"`verify` checked {checked} of {stored} verdicts")


def as_one_recording(tool: Turncoat) -> str:
    """Puts a server's campaigns in one file, as a process to verify each would take minutes."""
    ids = tool.query(f"SELECT id FROM logs WHERE {OURS}")
    tool.run("export", ids[0][0], "--out", "all.jsonl")
    path = tool.folder / "all.jsonl"
    opening = [line for line in path.read_text().splitlines() if "seq" not in json.loads(line)][:-1]
    events = tool.query(
        f"SELECT json FROM logs JOIN events ON log_id = id WHERE {OURS} ORDER BY n, seq"
    )
    end = json.dumps({"type": "end", "logs": len(ids)})
    path.write_text("\n".join([*opening, *(event for (event,) in events), end, ""]))
    return path.name


def endings(tool: Turncoat) -> Counter[str]:
    """Each campaign's result, or the reason why it is invalid."""
    sql = f"""SELECT coalesce(summary ->> 'reason', result) FROM logs
        WHERE {OURS} AND summary ->> 'goal' IS NOT NULL"""
    return Counter(ending for (ending,) in tool.query(sql))
