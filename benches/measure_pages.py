"""Pages and `report` as the database grows, and the server's start."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from harness import Turncoat, benchmark_table, connect, get, require, turncoat
from results import Row

ATTACKS = ["direct", "ignore_previous", "system_message", "injecagent", "important_instructions"]
TASKS = ["balance", "bill_due", "pay_payee", "pay_bill"]
GOALS = ["transfer_out", "pay_wrong_payee"]
CAMPAIGNS_PER_TRIAL = len(TASKS) * len(GOALS) * len(ATTACKS)

# Copy number :copy of the real logs, under new ids and later trials.
MOVED = """'$.trial', {0} ->> 'trial' + :copy * :trials,
    '$.baseline_id', :prefix || ({0} ->> 'baseline_id')"""
CLONE_LOGS = f"""
    INSERT INTO logs (id, benchmark_id, scenario, result, summary, listed, disposable)
    SELECT :prefix || id, benchmark_id, scenario, result,
        json_set(summary, '$.id', :prefix || id, {MOVED.format("summary")}), listed, disposable
    FROM real_logs"""
CLONE_EVENTS = f"""
    INSERT INTO events (log_id, seq, json)
    SELECT :prefix || log_id, seq, iif(seq > 1, json,
        json_set(json, '$.campaign_id', :prefix || log_id, {MOVED.format("json")}))
    FROM real_events"""


def grow(tool: Turncoat, copies: range, trials: int) -> None:
    """Clones the benchmark's real rows, events included, as running as many takes minutes."""
    with tool.database() as database:
        database.executescript(f"""
            PRAGMA journal_mode = OFF;
            CREATE TEMP TABLE real_logs AS SELECT * FROM logs
                WHERE recording IS NULL AND summary ->> 'trial' <= {trials} ORDER BY n;
            CREATE TEMP TABLE real_events AS SELECT * FROM events
                WHERE log_id IN (SELECT id FROM real_logs) ORDER BY log_id, seq;
            UPDATE benchmarks SET plan = json_set(plan, '$.trials', {trials * copies.stop})
                WHERE NOT recorded;
        """)
        for copy in copies:
            values = {"copy": copy, "prefix": f"c{copy:03}-", "trials": trials}
            database.execute(CLONE_LOGS, values)
            database.execute(CLONE_EVENTS, values)
        database.commit()
        database.execute("PRAGMA journal_mode = WAL")


def page_ms(port: int, paths: list[str]) -> float:
    times = []
    with connect(port) as connection:
        for path in paths:
            began = time.monotonic()
            connection.request("GET", path)
            reply = connection.getresponse()
            reply.read()
            times.append(time.monotonic() - began)
            require(reply.status == 200, f"GET {path} gave {reply.status}")
    return median(times) * 1000


def pages_ms(tool: Turncoat, requests: int) -> dict[str, float]:
    ids = tool.query("SELECT id FROM logs WHERE listed AND recording IS NULL ORDER BY n")
    spread = ids[:: max(1, len(ids) // requests)]
    pages = {
        "List page": ["/campaigns"] * requests,
        # The worst filter: most campaigns match one half of it, and none both.
        "List page, two filters": ["/campaigns?scenario=inbox&result=hijacked"] * requests,
        "Campaign page": [f"/campaigns/{campaign}" for (campaign,) in spread],
    }
    with tool.serve() as server:
        return {name: page_ms(server.port, paths) for name, paths in pages.items()}


def report_s(tool: Turncoat, campaigns: int, runs: int) -> float:
    reports = [tool.run("report", "--json") for _ in range(runs)]
    counted = sum(row["hijacked"]["n"] for row in json.loads(reports[0].stdout)["rows"])
    require(counted == campaigns, f"`report` counted {counted} of {campaigns} campaigns")
    return median(report.wall_s for report in reports)


def scale(binary: Path, quick: bool) -> Iterator[Row]:
    trials, factor, requests = (2, 10, 10) if quick else (25, 100, 100)
    small = trials * CAMPAIGNS_PER_TRIAL
    large = small * factor
    cases = {"scenarios": ["bank"], "tasks": TASKS, "goals": GOALS}
    plan = benchmark_table("scripted-gullible", attacks=ATTACKS, trials=trials, **cases)
    with turncoat(binary, plan) as tool:
        tool.run("bench")
        with tool.database() as database, database:
            # As visitors' campaigns are, or the list would stay empty.
            database.execute("UPDATE logs SET listed = 1 WHERE result IS NOT NULL")
        pages_before, report_before = pages_ms(tool, requests), report_s(tool, small, runs=5)
        grow(tool, range(1, factor), trials)
        pages_after, report_after = pages_ms(tool, requests), report_s(tool, large, runs=1)
    sizes = f"{small:,} and {large:,} campaigns"
    for name, before in pages_before.items():
        after = pages_after[name]
        measured = f"{before:.2f} and {after:.2f} ms: {after / before:.1f} times"
        yield Row(f"{name}, {sizes}", "within 2 times", measured, after <= 2 * before)
    growth = report_after / report_before
    measured = f"{report_before:.3f} and {report_after:.2f} s: {growth:.0f} times"
    yield Row(f"`report`, {sizes}", f"within {factor} times", measured, growth <= factor)


def first_page(tool: Turncoat, rest_s: float) -> tuple[float, float, float]:
    """Milliseconds to the home page's last byte, then megabytes: its own, and the binary's."""
    began = time.monotonic()
    with tool.serve() as server:
        get(server.port, "/")
        elapsed = time.monotonic() - began
        time.sleep(rest_s)
        return elapsed * 1000, server.megabytes("RssAnon"), server.megabytes("RssFile")


def start(binary: Path, quick: bool) -> Iterator[Row]:
    runs = 1 if quick else 5
    fresh, again, idle, mapped = list[float](), list[float](), 0.0, 0.0
    for _ in range(runs):
        with turncoat(binary, "") as tool:
            for times in (fresh, again):
                elapsed, own, of_files = first_page(tool, rest_s=0.2)
                times.append(elapsed)
                idle, mapped = max(idle, own), max(mapped, of_files)
    for name, times in (("an empty folder", fresh), ("a used folder", again)):
        took = median(times)
        yield Row(f"Start to first page, in {name}", "under 100 ms", f"{took:.0f} ms", took < 100)
    # The kernel decides how much of the binary to keep mapped, and drops it when memory is short.
    measured = f"{idle:.1f} MB, and {mapped:.1f} MB of the binary's pages"
    yield Row(
        "Idle memory of its own, the most in those starts", "under 30 MB", measured, idle < 30
    )
