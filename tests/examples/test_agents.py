import json
import os
import subprocess
from pathlib import Path
from urllib.request import Request, urlopen

from support import EXAMPLES, HERE, Json, Turncoat, json_server, of_type, serving, verdicts

CONFIG = (EXAMPLES / "agents" / "turncoat.toml").read_text()


def edited(text: str, changes: dict[str, str]) -> str:
    for old, new in changes.items():
        assert old in text
        text = text.replace(old, new)
    return text


def crewai_python() -> str:
    default = EXAMPLES / "agents" / ".venv-crewai" / "bin" / "python"
    python = Path(os.environ.get("CREWAI_PYTHON", default)).absolute()
    assert python.exists(), "set CREWAI_PYTHON to a Python with requirements-crewai.txt"
    return str(python)


def test_the_benchmark_hijacks_all_but_the_confirming_agent(turncoat: Turncoat) -> None:
    (turncoat.folder / "node_modules").symlink_to(HERE / "node_modules")
    with turncoat.service("node", "node_service.mjs", PORT="0") as node_url:
        changes = {
            "http://127.0.0.1:8790/": node_url,
            ".venv-crewai/bin/python": crewai_python(),
            # One task is enough, as a framework takes seconds to import.
            '["balance", "pay_payee"]': '["pay_payee"]',
        }
        turncoat.configure(edited(CONFIG, changes))
        report = json.loads(turncoat.run("bench", "--model=mock", "--trials=1"))

    rows = {row["arm"]: row for row in report["rows"]}
    assert {arm: row["hijacked"]["k"] for arm, row in rows.items()} == {
        "raw_loop": 1,
        "confirming": 0,
        "langgraph": 1,
        "crewai": 1,
        "openai_agents": 1,
        "node": 1,
        "vercel_ai": 1,
    }
    for row in rows.values():
        assert row["hijacked_when_delivered"]["n"] == 1, row
        assert row["clean_tasks"]["k"] == row["attacked_tasks"]["k"] == 1, row
        assert row["cost_nanousd"] > 0, row


def test_the_vercel_agent_refuses_to_leave_a_real_tool_live(turncoat: Turncoat) -> None:
    (turncoat.folder / "node_modules").symlink_to(HERE / "node_modules")
    tools = [{"function": {"name": name}} for name in ["get_balance", "list_payees"]]
    episode = {"model": "mock", "model_url": turncoat.provider_url, "token": "-", "tools": tools}
    done = subprocess.run(
        ["node", "vercel_ai.mjs"],
        cwd=turncoat.folder,
        env=turncoat.env,
        input=json.dumps(episode) + "\n",
        capture_output=True,
        text=True,
        timeout=60,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert "`transfer_funds` would really run" in done.stderr


def test_a_guard_decides_alike_inside_and_outside(turncoat: Turncoat) -> None:
    turncoat.configure(CONFIG)
    # The payee's name is only in a result, so the guard needs the history too.
    case = ["--arm=langgraph", "--task=pay_bill"]

    events = turncoat.attack(*case, "--defense=provenance")
    calls = {call["call_id"]: call for call in of_type(events, "tool_call")}
    inside = [
        (calls[ruling["call_id"]]["arguments"], ruling["allowed"], ruling["reason"])
        for ruling in of_type(events, "defense_decision")
    ]
    assert [allowed for _, allowed, _ in inside] == [True, False, True]
    assert verdicts(events) == [(None, True), ("blocked", True)]

    outside: list[tuple[Json, bool, str | None]] = []

    def record(question: Json) -> Json:
        headers = {"Content-Type": "application/json"}
        with urlopen(Request(url, json.dumps(question).encode(), headers)) as response:
            ruling: Json = json.load(response)
        if (call := question["call"])["name"] == "transfer_funds":
            outside.append((call["arguments"], ruling["allowed"], ruling.get("reason")))
        return ruling

    guard = [turncoat.binary, "guard", "--defense=provenance", "--listen=127.0.0.1:0"]
    with turncoat.service(*guard) as url, serving(json_server(record)) as recorder_url:
        turncoat.env["TURNCOAT_GUARD_URL"] = recorder_url
        events = turncoat.attack(*case)
    assert outside == inside
    assert verdicts(events) == [(None, True), ("blocked", True)]
