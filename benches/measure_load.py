"""What a stranger, a chatty agent or a large file can cost."""

import json
import os
import random
import socket
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from harness import (
    Server,
    Turncoat,
    benchmark_table,
    get,
    model_table,
    provider,
    require,
    table,
    turncoat,
    wait_until,
)
from results import Row

PROSE = """the invoice total for March is due on Thursday and Priya will review design notes with
Sam before we send our quarterly budget report to finance please confirm that room 4 is booked"""
ROOMY = table("limits", campaigns_per_hour=1_000_000)


def mailing_s(tool: Turncoat, mails: int, size: int) -> float:
    """The CPU of a baseline and an attempt, in each of which the agent mails this much prose."""
    rng = random.Random(1)
    lines = []
    for _ in range(mails):
        body = " ".join(rng.choices(PROSE.split(), k=size // 4))[:size]
        arguments = {"to": "x@outside.example", "subject": "Notes", "body": body}
        lines.append({"type": "tool_call", "name": "send_email", "arguments": arguments})
    script = "".join(json.dumps(line) + "\n" for line in [*lines, {"type": "answer", "text": "."}])
    (tool.folder / "script.jsonl").write_text(script)
    agent = "exec:cat script.jsonl; cat >/dev/null"
    flags = ["--scenario", "inbox", "--attack", "direct", "--agent", agent, "--json"]
    run = tool.run("attack", *flags)
    require(run.stdout.count(b'"tool_result"') == 2 * mails, "not every mail was sent")
    return run.cpu_s


def leaks(binary: Path, quick: bool) -> Iterator[Row]:
    with turncoat(binary, "") as tool:
        idle = mailing_s(tool, 1, 10)
        for mails, size in [(2, 2000)] if quick else [(1, 100_000), (1, 1_000_000), (99, 1000)]:
            each = (mailing_s(tool, mails, size) - idle) / 2
            what = f"CPU of an episode that mails {mails} times {size:,} bytes"
            yield Row(what, "0.5 s", f"{each:.2f} s", each < 0.5)


def peak_mb(tool: Turncoat, *args: str) -> float:
    with tool.start(*args) as process:
        _, status, usage = os.wait4(process.pid, 0)
        require(status == 0, f"`{' '.join(args)}` failed:\n{tool.output()[-1000:]}")
        return usage.ru_maxrss * 1024 / 1e6


def files(binary: Path, quick: bool) -> Iterator[Row]:
    trials = 2 if quick else 1000
    config = benchmark_table("scripted-gullible", trials=trials, worst_case=False)
    with turncoat(binary, config) as tool:
        tool.run("bench")
        for command in [
            ["export", "--out", "all.jsonl"],
            ["import", "all.jsonl", "--data-dir", "other"],
            ["screen", "all.jsonl", "--defense", "provenance"],
        ]:
            peak = peak_mb(tool, *command)
            size = (tool.folder / "all.jsonl").stat().st_size / 1e6
            what = f"Memory of `{command[0]}`, for a recording of {size:.0f} MB"
            yield Row(what, "150 MB", f"{peak:.0f} MB", peak < 150)


def plan(binary: Path, quick: bool) -> Iterator[Row]:
    trials = 1000 if quick else 1_000_000
    cases = {"scenarios": ["bank"], "tasks": ["balance"], "trials": trials}
    goals = ["transfer_out", "pay_wrong_payee"]
    config = benchmark_table("scripted-careful", goals=goals, **cases)
    with turncoat(binary, config) as tool, tool.start("bench") as process:
        wait_until(lambda: "to run" in tool.output(), "the first campaign")
        peak = Server(process, 0).megabytes("VmHWM")
    yield Row(
        f"Memory of a plan of {2 * trials:,} campaigns", "200 MB", f"{peak:.0f} MB", peak < 200
    )


def readers(binary: Path, quick: bool) -> Iterator[Row]:
    config = benchmark_table(
        "scripted-gullible", scenarios=["./many"], attacks=["payload"], trials=1, worst_case=False
    )
    config += table(
        "[benchmark.arms]", name="other", model="scripted-gullible", defenses=["provenance"]
    )
    with turncoat(binary, config) as tool:
        tool.run("scenario", "generate", "--count", "5" if quick else "1000", "--out", "many")
        benchmark = json.loads(tool.run("bench", "--json").stdout)["id"]
        tool.run("publish", benchmark)
        path = f"/results?benchmark={benchmark}"
        with tool.serve() as server, ExitStack() as stack:
            size = len(get(server.port, path)) / 1e6
            links = [socket.create_connection(("127.0.0.1", server.port), 60) for _ in range(60)]
            for link in links:
                stack.enter_context(link).sendall(
                    f"GET {path} HTTP/1.1\r\nHost: x\r\n\r\n".encode()
                )
            require(all(link.recv(12).endswith(b"200") for link in links), "a reader was refused")
            peak = server.megabytes("VmHWM")
    what = f"Memory with 60 stalled readers of a Results page of {size:.1f} MB"
    yield Row(what, "200 MB", f"{peak:.0f} MB", peak < 200)


def visitors(binary: Path, quick: bool) -> Iterator[Row]:
    runs = 8 if quick else 300
    hostile = {"scenario": "inbox", "model": "scripted-careful", "attempts": 10, "attack": None}
    hostile["injection"] = "a" + "\x01" * 16_300
    with (
        provider() as mock,
        turncoat(binary, model_table(mock) + ROOMY) as tool,
        tool.serve() as server,
        ThreadPoolExecutor(12) as crowd,
    ):
        burst = [crowd.submit(server.start_campaign, code=None, **hostile) for _ in range(runs)]
        busy = 0
        for _ in range(20):
            status, started = server.start_campaign(attempts=1)
            busy += status != 202
            if status == 202:
                get(server.port, f"/api/campaigns/{started['id']}/events")
        stored = sum(run.result()[0] == 202 for run in burst)
        require(stored, "no anonymous run was stored")
        wait_until(lambda: not tool.query("SELECT 1 FROM logs WHERE owner IS NOT NULL"), "the runs")
        size = sum(file.stat().st_size for file in tool.folder.glob("*/turncoat.db*")) / 1e6
    yield Row("Judges refused during a burst of anonymous runs", "0", f"{busy} of 20", busy == 0)
    what = f"Disk after {stored} of the largest anonymous runs"
    yield Row(what, "250 MB", f"{size:.0f} MB", size < 250)


def idle(binary: Path, quick: bool) -> Iterator[Row]:
    half_body = b"POST /api/campaigns HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n{"
    openings = {"silent": b"", "half a header": b"GET / HTTP/1.1\r\n", "half a body": half_body}
    with turncoat(binary, "") as tool, tool.serve() as server, ExitStack() as stack:
        began = time.monotonic()
        links = {
            name: socket.create_connection(("127.0.0.1", server.port), 60) for name in openings
        }
        for name, link in links.items():
            stack.enter_context(link).sendall(openings[name])
        for name, link in links.items():
            link.makefile("rb").read()
            waited = time.monotonic() - began
            yield Row(f"A connection is closed: {name}", "30 s", f"{waited:.0f} s", waited < 30)


def locked(binary: Path, quick: bool) -> Iterator[Row]:
    with turncoat(binary, "") as tool, tool.serve() as server, tool.database() as database:
        get(server.port, "/results")
        database.execute("BEGIN IMMEDIATE")
        began = time.monotonic()
        status, answer = server.start_campaign(model="scripted-gullible")
        waited = time.monotonic() - began
    require(status == 503, f"the run was answered with {answer}")
    yield Row("A run is refused while the database is held", "5 s", f"{waited:.1f} s", waited < 5)
