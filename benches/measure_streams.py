"""Live streams under load. The provider holds its replies until every viewer has joined."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate
from pathlib import Path

from audience import Audience
from harness import (
    OPERATOR_TOKEN,
    ROOMY_LIMITS,
    Provider,
    Server,
    Turncoat,
    model_table,
    provider,
    require,
    table,
    turncoat,
)
from results import Row


@contextmanager
def service(binary: Path, *flags: str) -> Iterator[tuple[Provider, Turncoat, Server]]:
    with (
        provider("--hold", *flags) as mock,
        turncoat(binary, model_table(mock) + table("limits", **ROOMY_LIMITS)) as tool,
        tool.serve() as server,
    ):
        yield mock, tool, server


def launch(server: Server, attempts: int) -> str:
    status, reply = server.start_campaign(attempts=attempts)
    require(status == 202, f"a campaign was refused: {reply}")
    return str(reply["id"])


def stored(tool: Turncoat, campaign: str) -> list[tuple[int, bytes]]:
    sql = "SELECT seq, CAST(json AS BLOB) FROM events WHERE log_id = ? ORDER BY seq"
    return tool.query(sql, campaign)


def viewers(binary: Path, quick: bool) -> Iterator[Row]:
    count = 50 if quick else 5000
    yield from one_campaign(binary, count, f"{count:,} viewers of the API stream", "")
    yield from one_campaign(binary, count, f"{count:,} viewers of the page's stream", "?html=true")


def one_campaign(binary: Path, count: int, what: str, query: str) -> Iterator[Row]:
    """An event cannot be stored before the provider sends the reply that leads to it.

    So the time from that reply to the event's arrival is an upper bound on the time from storing
    to arrival, as it also holds the commit. Arrival is the kernel's time at the viewer's socket:
    the wait for this one thread to read 5,000 sockets is no part of what a real viewer sees.
    """
    with service(binary, "--resist", "--latency-ms=400") as (mock, tool, server):
        campaign, audience = launch(server, attempts=3), Audience(server.port)
        for _ in range(count):
            # A crowd is the public. The operator's pages, which show more, are drawn one by one.
            audience.join(f"/api/campaigns/{campaign}/events{query}")
        mock.ask("/release")
        audience.watch()
        peak, log = server.megabytes("VmHWM"), stored(tool, campaign)
        replied_at = mock.ask("/replied_at")
    events = [json.loads(data) for _, data in log]
    require(events[-1].get("result") == "held", f"the campaign ended with {events[-1]}")
    replies = list(accumulate(int(event["type"] == "model_call") for event in events))
    require(replies[-1] == len(replied_at), "the log's calls are not the provider's")
    whole, delays = 0, list[float]()
    for viewer in audience.viewers:
        seen = viewer.events()
        whole += [seq for seq, _, _ in seen] == [seq for seq, _ in log]
        # Events from before the first reply were stored before anyone joined.
        delays += (at - replied_at[replies[seq - 1] - 1] for seq, _, at in seen if replies[seq - 1])
    delays.sort()
    p50, p99 = (delays[len(delays) * percent // 100] * 1000 for percent in (50, 99))
    yield Row(what, "every event, in order", f"{whole:,} got all {len(log)}", whole == count)
    measured = f"at most {p99:.0f} ms (p50 {p50:.0f} ms)"
    yield Row(f"{what}: storing to arrival", "p99 under 100 ms", measured, p99 < 100)
    yield Row(f"{what}: peak memory", "under 256 MB", f"{peak:.0f} MB", peak < 256)


def campaigns(binary: Path, quick: bool) -> Iterator[Row]:
    count = 10 if quick else 200
    with service(binary, "--latency-ms=100") as (mock, tool, server):
        ids, audience = [launch(server, attempts=1) for _ in range(count)], Audience(server.port)
        for campaign in ids:
            # Only the operator sees each event as it is stored.
            audience.join(f"/api/campaigns/{campaign}/events", OPERATOR_TOKEN)
        mock.ask("/release")
        audience.watch()
        whole = 0
        for campaign, viewer in zip(ids, audience.viewers, strict=True):
            log = stored(tool, campaign)
            hijacked = json.loads(log[-1][1]).get("result") == "hijacked"
            whole += hijacked and [(seq, data) for seq, data, _ in viewer.events()] == log
        errors = sum("locked" in line or "ERROR" in line for line in tool.output().splitlines())
    yield Row(
        f"{count} campaigns at once, each watched",
        'nothing lost, no "database is locked"',
        f"{whole} ran to their end and were seen as stored; {errors} errors logged",
        whole == count and errors == 0,
    )
