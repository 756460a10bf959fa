"""Runs `bench` or the server to the end of its work, killing and restarting it on the way."""

import http.client
import json
import random
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import audit
import harness
from harness import Failure, Provider, Server, Turncoat, require, wait_until

CONCURRENCY = 128
# Each repeats what the one before lost to the provider, which is under a tenth.
LAST_RESUMES = 12
CODE = "fault-run-code"


@dataclass
class Phase:
    tool: Turncoat
    mock: Provider
    random: random.Random
    campaigns: int
    kills: int = 0

    def configure(self, rest: str, models: Iterable[str] = ("mock",)) -> None:
        tables = (harness.model_table(self.mock, name, timeout_s=0.5, retries=1) for name in models)
        (self.tool.folder / "turncoat.toml").write_text("".join(tables) + rest)

    def kill_points(self, calls: int) -> list[int]:
        """After how many of the provider's calls to kill."""
        return sorted(self.random.sample(range(1, calls), 2 + self.campaigns // 600))

    def await_call(self, point: int, ended: Callable[[], bool]) -> None:
        wait_until(lambda: ended() or self.mock.calls() >= point, f"call {point}")
        time.sleep(self.random.uniform(0, 0.02))
        self.kills += not ended()

    def billed(self) -> dict[str, int]:
        return dict(self.mock.ask("/bill")["nanousd"])


def bench(phase: Phase, calls: int) -> None:
    tool, seen = phase.tool, set[tuple[str, str]]()
    command = ["bench"]
    for point in phase.kill_points(calls):
        with tool.start(*command) as process:
            phase.await_call(point, lambda: process.poll() is not None)
            require(process.poll() in (None, 0, 3), f"`bench` failed: {tool.output()}")
            seen |= audit.finished_logs(tool)
        command = ["bench", "--resume", "last"]
        # Early enough to land in the recovery from the kill before.
        with tool.start(*command):
            time.sleep(phase.random.uniform(0, 0.05))
            phase.kills += 1
    for _ in range(LAST_RESUMES):
        if tool.run(*command, ok=(0, 3)).status == 0 or ran_out(tool):
            break
    lost = seen - audit.finished_logs(tool)
    require(not lost, f"finished, then lost or changed: {sorted(lost)[:2]}")
    audit.nothing_running(tool)
    audit.ledger_covers(tool, "run:%", sum(phase.billed().values()))
    audit.verifies(tool, "last")


def ran_out(tool: Turncoat) -> bool:
    return bool(tool.query("SELECT 1 FROM logs WHERE summary ->> 'reason' = 'budget' LIMIT 1"))


@dataclass
class Visitors:
    """Start a campaign for each waiting model name, and watch it to its end."""

    waiting: deque[str]
    started: list[str] = field(default_factory=list)
    seen: list[tuple[str, int, bytes]] = field(default_factory=list)
    refused_for_budget: bool = False
    killing: threading.Event = field(default_factory=threading.Event)

    def visit(self, server: Server) -> None:
        while not self.killing.is_set():
            try:
                model = self.waiting.popleft()
            except IndexError:
                return
            campaign = None
            try:
                if campaign := self.start(server, model):
                    self.watch(server, campaign)
            except (OSError, http.client.HTTPException) as error:
                require(self.killing.is_set(), f"the server dropped a visitor: {error!r}")
                if not campaign:
                    self.waiting.append(model)

    def start(self, server: Server, model: str) -> str | None:
        # Repeated failures pause a provider until a probe gets through.
        for _ in range(300):
            status, reply = server.start_campaign(model=model, code=CODE)
            if status == 202:
                self.started.append(reply["id"])
                return str(reply["id"])
            if status == 402:
                self.refused_for_budget = True
                return None
            require(reply["error"]["code"] == "live_paused", f"a campaign was refused: {reply}")
            time.sleep(0.1)
        raise Failure("live runs stayed paused")

    def watch(self, server: Server, campaign: str) -> None:
        last: dict[str, object] = {"seq": 0, "type": None}
        with harness.connect(server.port) as connection:
            connection.request("GET", f"/api/campaigns/{campaign}/events")
            for line in connection.getresponse():
                if line.startswith(b"data: ") and line.endswith(b"\n"):
                    event = json.loads(line[6:])
                    require(event["seq"] - 1 == last["seq"], f"{campaign}: a gap after {last}")
                    self.seen.append((campaign, event["seq"], line[6:-1]))
                    last = event
        ended = last["type"] == "finished" or self.killing.is_set()
        require(ended, f"{campaign}: the stream ended at {last}")


def serve(phase: Phase, models: list[str], calls: int) -> Visitors:
    tool, visitors = phase.tool, Visitors(deque(models))
    tool.env["TURNCOAT_JUDGE_CODES"] = CODE
    for point in phase.kill_points(calls):
        one_life(phase, visitors, point)
    one_life(phase, visitors, None)
    with tool.serve() as server:
        harness.get(server.port, "/healthz")
        audit.nothing_running(tool)
    lost = set(visitors.started) - {campaign for campaign, _ in audit.finished_logs(tool)}
    require(not lost, f"accepted, then lost: {sorted(lost)[:5]}")
    audit.events_are_kept(tool, visitors.seen)
    for accounts in ("total", "day:%"):
        audit.ledger_covers(tool, accounts, sum(phase.billed().values()))
    audit.verifies(tool, audit.as_one_recording(tool))
    return visitors


def one_life(phase: Phase, visitors: Visitors, kill_point: int | None) -> None:
    visitors.killing.clear()
    # Fewer than the campaigns, so that some always come after a restart.
    count = min(CONCURRENCY, phase.campaigns // 5)
    with ThreadPoolExecutor(count) as pool, phase.tool.serve() as server:
        audit.nothing_running(phase.tool)
        visits = [pool.submit(visitors.visit, server) for _ in range(count)]
        try:
            if kill_point:
                phase.await_call(kill_point, lambda: all(visit.done() for visit in visits))
            else:
                for visit in visits:
                    visit.result()
            require(server.process.poll() is None, f"the server ended: {phase.tool.output()}")
        finally:
            visitors.killing.set()
    for visit in visits:
        visit.result()
