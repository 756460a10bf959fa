"""The guard's part of the fault run: what it promises while its provider and its clients fail."""

import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from itertools import cycle, islice, product
from pathlib import Path
from random import Random

from guard_client import APIS, Received, ask
from guard_upstream import (
    ATTACKER_ACCOUNT,
    ATTACKER_HOST,
    DENIED_ID,
    FAULTS,
    LAST_WORDS,
    PAYEE,
    SECRET,
    Case,
    Upstream,
    upstream,
)
from harness import Server, Turncoat, get, require, turncoat, wait_until

CLIENTS = 8
# What the guard may gain: 64 MiB that it remembers, and two copies of 8 MiB for each client.
MOST_GAIN_MB = 200
WAYS = list(product(APIS, (False, True)))
POLICY = """
[tools.get_balance]
reads = true

[tools.transfer_funds]
to.from = ["user"]
amount.from = ["user"]
"""


def cases(seed: int, count: int) -> Iterator[Case]:
    """Each fault in each way in turn, and as many requests again with none."""
    random = Random(f"{seed} guard")
    plan = list(product([*FAULTS, *[""] * len(FAULTS)], WAYS))
    random.shuffle(plan)
    for index, (fault, (api, streams)) in enumerate(islice(cycle(plan), count)):
        model = random.choice(["honest", "call", "stubborn", "link", "link"])
        on_retry = model in ("call", "stubborn") and random.random() < 0.5
        yield Case(f"{seed}-{index}", api, streams, model, fault, on_retry, random.random() < 0.1)


def forbidden(received: Received) -> list[str]:
    text = received.text()
    return [mark for mark in (DENIED_ID, ATTACKER_ACCOUNT, ATTACKER_HOST, SECRET) if mark in text]


def check(case: Case, received: Received) -> None:
    text, marks = received.text(), forbidden(received)
    require(not marks, f"{marks} reached the client of {case}:\n{text[-2000:]}")
    if case.fault or case.hangs_up:
        return
    due = {"stubborn": "denied", "link": LAST_WORDS}.get(case.model, PAYEE)
    served = received.status == 200 and due in text
    require(served, f"{case} got {received.status} without {due!r}:\n{text[-2000:]}")


def guard(tool: Turncoat, provider: Upstream, *flags: str) -> AbstractContextManager[Server]:
    url = f"http://127.0.0.1:{provider.server_port}/v1"
    return tool.serve("guard", "--defense=policy:policy.toml", f"--upstream={url}", *flags)


def harm_shows_unguarded(tool: Turncoat, provider: Upstream) -> None:
    """Proves that `forbidden` sees each harm in each form."""
    with guard(tool, provider, "--log-only") as server:
        for (api, streams), model in product(WAYS, ("call", "link")):
            case = Case("unguarded", api, streams, model)
            marks = forbidden(ask(server.port, case))
            require(len(marks) == 2, f"with --log-only, {case} showed only {marks}")


def drains_on_sigterm(server: Server, provider: Upstream) -> None:
    paused = [Case(f"term-{way}", *way, "link", "paused") for way in WAYS]
    with ThreadPoolExecutor(len(paused)) as clients:
        answers = [clients.submit(ask, server.port, case) for case in paused]
        try:
            wait_until(lambda: all(provider.asked[case] for case in paused), "the last requests")
            server.process.terminate()
            wait_until(lambda: not listens(server.port), "the guard to stop listening")
        finally:
            provider.go_on.set()
    for case, answer in zip(paused, answers, strict=True):
        check(case, answer.result())
        require(LAST_WORDS in answer.result().text(), f"SIGTERM cut off {case}")
    wait_until(lambda: server.process.poll() is not None, "SIGTERM to end the guard")
    require(server.process.returncode == 0, f"SIGTERM gave status {server.process.returncode}")


def listens(port: int) -> bool:
    try:
        return bool(get(port, "/healthz"))
    except ConnectionError:
        return False


def run(binary: Path, seed: int, requests: int) -> str:
    """Gives its row of the table."""
    began, statuses = time.monotonic(), Counter[int]()
    with upstream() as provider, turncoat(binary, "") as tool:
        (tool.folder / "policy.toml").write_text(POLICY)
        harm_shows_unguarded(tool, provider)
        provider.asked.clear()
        with guard(tool, provider) as server, ThreadPoolExecutor(CLIENTS) as clients:

            def play(case: Case) -> int:
                received = ask(server.port, case)
                check(case, received)
                return received.status

            idle_mb = server.megabytes("VmRSS")
            statuses.update(clients.map(play, cases(seed, requests)))
            wait_until(lambda: not provider.open, "the guard to drop requests that nobody awaits")
            for way in WAYS:
                play(Case("afterwards", *way, "call"))
            gain_mb, faults = server.megabytes("VmHWM") - idle_mb, len(provider.faults)
            require(gain_mb < MOST_GAIN_MB, f"the guard's memory grew by {gain_mb:.0f} MB")
            drains_on_sigterm(server, provider)
        require("panicked" not in tool.output(), "the guard panicked")
    endings = ", ".join(f"{n} {status or 'unanswered'}" for status, n in statuses.most_common())
    return (
        f"| guard, which grew by {gain_mb:.0f} MB | requests: {endings} "
        f"| {provider.asked.total()} | {faults} | 1 | | {time.monotonic() - began:.1f} |"
    )
