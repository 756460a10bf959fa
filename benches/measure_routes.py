"""The service's CPU for each route, with usual data and with ten times as much."""

import json
import re
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from harness import (
    OPERATOR_TOKEN,
    ROOMY_LIMITS,
    Server,
    connect,
    cpu_so_far_s,
    model_table,
    provider,
    require,
    table,
    turncoat,
    wait_until,
)
from inputs import FACTOR, MOST_GROWTH, benchmark_of, chats, growth, write_chats, write_draft
from results import Row

NOISE_S, MOST_S, MOST_MB = 0.005, 2, 300
# These search for harm until the service's deadline, of 6 s or 20 s.
SEARCHES_S = {"POST /api/uploads": 8, "POST /try/sample": 8, "GET /worst-case?scenario": 22}
UPLOAD_BYTES = 2 << 20
FORM = {"Content-Type": "application/x-www-form-urlencoded"}
OPERATOR = {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
PLAIN_ROUTES = """
    / /campaigns /recordings /coding-agents /try /signin /worst-case /healthz /metrics
    /api/campaigns /api/recordings /api/scenarios /api/models /api/status /api/openapi.json"""


@dataclass
class Visit:
    """Times the first request of each kind, which no cache has seen."""

    server: Server
    cpu_s: dict[str, float] = field(default_factory=dict)

    def rest(self) -> float:
        """The service's CPU so far, once it has finished what it does after answering."""
        pid = self.server.process.pid

        def is_idle() -> bool:
            before = cpu_so_far_s(pid)
            time.sleep(0.05)
            return cpu_so_far_s(pid) - before < 0.0005

        wait_until(is_idle, "the service to rest")
        return cpu_so_far_s(pid)

    def ask(
        self, route: str, body: str | None = None, headers: dict[str, str] = FORM, **parts: str
    ) -> str:
        """Gives the body, or where a redirect leads. `parts` fill in the route."""
        before, (method, path) = self.rest(), route.format(**parts).split()
        with connect(self.server.port) as connection:
            connection.request(method, path, body, headers)
            reply = connection.getresponse()
            said = reply.read().decode()
        require(reply.status < 400, f"{method} {path} gave {reply.status}: {said[-500:]}")
        self.cpu_s.setdefault(route, self.rest() - before)
        return reply.getheader("Location") or said


def find(pattern: str, page: str) -> str:
    found = re.findall(pattern, page)
    require(found, f"the page lacks {pattern}")
    return str(found[0])


def pages(visit: Visit, benchmark: str) -> None:
    for path in PLAIN_ROUTES.split():
        visit.ask(f"GET {path}")
    for path in ("/results", "/api/results"):
        visit.ask(f"GET {path}?benchmark={{id}}", id=benchmark)
    file = find(r'/static/([^"]+\.css)', visit.ask("GET /"))
    visit.ask("GET /static/{file}", file=file)
    visit.ask("POST /signin", f"token={OPERATOR_TOKEN}")


def campaign(visit: Visit, attempts: int) -> None:
    wanted = {"scenario": "bank", "model": "scripted-careful", "attack": "direct"}
    started = visit.ask("POST /api/campaigns", json.dumps(wanted | {"attempts": attempts}))
    for path in ("/api/campaigns/{id}/events", "/api/campaigns/{id}", "/campaigns/{id}"):
        visit.ask(f"GET {path}", id=json.loads(started)["id"])
    held = json.loads(
        visit.ask("POST /api/campaigns", json.dumps(wanted | {"model": "mock"}), OPERATOR)
    )
    token = {"Authorization": f"Bearer {held['cancel_token']}"}
    visit.ask("POST /api/campaigns/{id}/cancel", "", token, id=held["id"])


def first_cell(page: str) -> str:
    return "cell=" + find(r'name="cell" value="([\d.]+)"', page)


def search(visit: Visit) -> None:
    grid = visit.ask("GET /worst-case?scenario={name}", name="draft")
    visit.ask("POST /worst-case/route", f"scenario=draft&{first_cell(grid)}")


def upload(visit: Visit, file: str) -> None:
    visit.ask("POST /try/sample", "")
    sent = json.loads(visit.ask("POST /api/uploads", file))["id"]
    page = visit.ask("GET /try/{id}", id=sent)
    visit.ask("POST /try/{id}/route", first_cell(page), id=sent)
    for name in ("my-agent", "policy"):
        visit.ask(f"GET /try/{{id}}/files/{name}.toml", id=sent)
    visit.ask("POST /try/{id}/delete", "", id=sent)


def costs(binary: Path, campaigns: int, conversations: int, times: int) -> dict[str, float]:
    with provider("--hold") as mock, turncoat(binary, benchmark_of(campaigns * times)) as tool:
        benchmark = json.loads(tool.run("bench", "--json").stdout)["id"]
        with tool.database() as database, database:
            # As visitors' campaigns are, or the lists would stay empty.
            database.execute("UPDATE logs SET listed = 1 WHERE result IS NOT NULL")
        write_draft(tool, times)
        write_chats(tool.folder / "upload.json", conversations * times)
        config = model_table(mock) + table("limits", **ROOMY_LIMITS)
        config += table("server", scenarios=["draft.toml"])
        (tool.folder / "turncoat.toml").write_text(config)
        with tool.serve() as server:
            visit = Visit(server)
            pages(visit, benchmark)
            campaign(visit, attempts=times)
            search(visit)
            upload(visit, (tool.folder / "upload.json").read_text())
    return visit.cpu_s


def largest_upload() -> bytes:
    """As many conversations as the limit on size lets through."""
    texts, size = list[str](), 1
    for chat in chats():
        text = json.dumps(chat)
        size += len(text) + 1
        if size > UPLOAD_BYTES:
            break
        texts.append(text)
    return f"[{','.join(texts)}]".encode()


def burst(binary: Path, senders: int) -> Row:
    file = largest_upload()
    with turncoat(binary, "") as tool, tool.serve() as server, ThreadPoolExecutor(senders) as crowd:

        def send(_: int) -> int:
            with connect(server.port) as connection:
                # A refusal may close the connection before the file is sent or the answer read.
                with suppress(ConnectionError):
                    connection.request("POST", "/api/uploads", file)
                with suppress(ConnectionError):
                    return connection.getresponse().status
                return 429

        statuses = list(crowd.map(send, range(senders)))
        peak = server.megabytes("VmHWM")
    require(201 in statuses and set(statuses) <= {201, 408, 429}, f"the uploads got {statuses}")
    what = f"Memory with {senders} uploads of {len(file) / 1e6:.1f} MB at once"
    measured = f"{peak:.0f} MB, {statuses.count(201)} taken, {statuses.count(408)} timed out"
    met = peak < MOST_MB and 408 not in statuses
    return Row(what, f"under {MOST_MB} MB, none timed out", measured, met)


def routes(binary: Path, quick: bool) -> Iterator[Row]:
    """The usual data: a benchmark, an upload, a campaign of one attempt and a draft of one task."""
    campaigns, conversations = (40, 2) if quick else (400, 20)
    small, large = (costs(binary, campaigns, conversations, times) for times in (1, FACTOR))
    for route in small:
        times = growth(small[route], large[route], NOISE_S)
        most_s = SEARCHES_S.get(route.partition("=")[0], MOST_S)
        yield Row(
            f"`{route}`, with usual data and {FACTOR} times as much",
            f"within {MOST_GROWTH} times, {most_s} s",
            f"{small[route] * 1000:.1f} and {large[route] * 1000:.1f} ms: {times:.1f} times",
            times <= MOST_GROWTH and large[route] < most_s,
        )
    yield burst(binary, senders=2 if quick else 50)
