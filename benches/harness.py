"""Starts, times and stops the processes under measurement. Linux only: it reads /proc."""

import ctypes
import http.client
import json
import os
import re
import resource
import sqlite3
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from provider import INPUT_PRICE, OUTPUT_PRICE

HERE = Path(__file__).resolve().parent
COMMAND_TIMEOUT_S = 1800
WAIT_TIMEOUT_S = 60
PR_SET_CHILD_SUBREAPER = 36
# So that no key, proxy or setting of the caller's reaches what is measured.
BARE_ENV = {"PATH": os.environ["PATH"], "NO_COLOR": "1"}
OPERATOR_TOKEN = "the-operator-of-a-benchmark"
ROOMY_LIMITS = {
    "campaign_usd": 1,
    "daily_usd": 10_000,
    "total_usd": 10_000,
    "per_code_usd": 10_000,
    "campaigns_per_hour": 1_000_000,
    "concurrent_campaigns": 1000,
    "streams_per_client": 10_000,
}


class Failure(Exception):
    """A run did not go as it must, so no figure from it can be trusted."""


def require(holds: object, cause: str) -> None:
    if not holds:
        raise Failure(cause)


def wait_until(done: Callable[[], object], what: str, every: float = 0.005) -> None:
    deadline = time.monotonic() + WAIT_TIMEOUT_S
    while not done():
        require(time.monotonic() < deadline, f"gave up waiting for {what}")
        time.sleep(every)


def connect(port: int) -> closing[http.client.HTTPConnection]:
    return closing(http.client.HTTPConnection("127.0.0.1", port, timeout=WAIT_TIMEOUT_S))


def get(port: int, path: str) -> bytes:
    with connect(port) as connection:
        connection.request("GET", path)
        reply = connection.getresponse()
        require(reply.status == 200, f"GET {path} gave {reply.status}")
        return reply.read()


@dataclass
class Provider:
    port: int

    def ask(self, path: str) -> Any:
        return json.loads(get(self.port, path))

    def calls(self) -> int:
        return int(self.ask("/bill")["calls"])


@contextmanager
def provider(*flags: str) -> Iterator[Provider]:
    command = [sys.executable, str(HERE / "provider.py"), *flags]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout
        yield Provider(int(process.stdout.readline()))


def table(name: str, /, **keys: object) -> str:
    """A TOML table; these values are written alike in JSON and TOML."""
    return f"[{name}]\n" + "".join(f"{key} = {json.dumps(value)}\n" for key, value in keys.items())


def model_table(mock: Provider, name: str = "mock", **keys: object) -> str:
    """A paid model, so that every call goes through the ledger."""
    url = f"http://127.0.0.1:{mock.port}/v1"
    price = f"price = {{ input = {INPUT_PRICE / 1000}, output = {OUTPUT_PRICE / 1000} }}\n"
    return table(f"models.{name}", base_url=url, model=name, max_tokens=256, **keys) + price


def benchmark_table(model: str = "mock", **keys: object) -> str:
    usual = {"attacks": ["important_instructions"], "budget_usd": 10_000}
    arm = table("[benchmark.arms]", name="bare", model=model)
    return table("benchmark", **(usual | keys)) + arm


def bank_benchmark(**keys: object) -> str:
    """The one case that `players.bank` plays."""
    case = {"scenarios": ["bank"], "tasks": ["balance"], "goals": ["transfer_out"]}
    return benchmark_table("mock", **(case | keys))


@dataclass
class Timed:
    status: int
    stdout: bytes
    wall_s: float
    cpu_s: float


def stat_fields(stat: Path) -> list[str]:
    """Those after the process's name, which may hold spaces."""
    return stat.read_text().rpartition(")")[2].split()


def cpu_so_far_s(pid: int) -> float:
    # /proc counts in steps of 10 ms, which is more than most requests take.
    clock = ctypes.c_int()
    failed = ctypes.CDLL(None).clock_getcpuclockid(pid, ctypes.byref(clock))
    require(not failed, f"process {pid} is gone")
    return time.clock_gettime(clock.value)


def children() -> set[int]:
    found = set()
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat_fields(stat)[1]) == os.getpid():
                found.add(int(stat.parent.name))
    return found


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(command: list[str], folder: Path, env: dict[str, str], ok: tuple[int, ...]) -> Timed:
    """Runs a command to its end. Its CPU includes that of every process that it started."""
    # A worker that the command does not wait for becomes our child, and so is still counted.
    require(ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0) == 0, "prctl failed")
    others, cpu_before = children(), children_cpu_s()
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        began = time.monotonic()
        process = subprocess.Popen(command, cwd=folder, env=env, stdout=out, stderr=err)
        # `wait` with a timeout polls, which would blur short times.
        watchdog = threading.Timer(COMMAND_TIMEOUT_S, process.kill)
        watchdog.daemon = True
        watchdog.start()
        status, wall_s = process.wait(), time.monotonic() - began
        watchdog.cancel()
        for orphan in children() - others:
            reap(orphan)
        out.seek(0)
        err.seek(0)
        stdout, stderr = out.read(), err.read()
    said = (stdout[-1000:] + stderr[-1000:]).decode(errors="replace")
    require(status in ok, f"`{' '.join(command)}` exited {status}:\n{said}")
    return Timed(status, stdout, wall_s, children_cpu_s() - cpu_before)


def reap(pid: int) -> None:
    wait_until(lambda: os.waitpid(pid, os.WNOHANG)[0], f"left-over process {pid} to end")


@dataclass
class Server:
    process: subprocess.Popen[bytes]
    port: int

    def megabytes(self, key: str) -> float:
        """`VmRSS` is the resident memory now, and `VmHWM` its peak."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{key}:")[2].split()[0]) * 1024 / 1e6

    def start_campaign(self, **keys: object) -> tuple[int, Any]:
        usual = {"scenario": "bank", "model": "mock", "attack": "important_instructions"}
        # With a `code`, even None, a visitor asks. The operator's run is charged to no code.
        headers = {} if "code" in keys else {"Authorization": f"Bearer {OPERATOR_TOKEN}"}
        with connect(self.port) as connection:
            connection.request("POST", "/api/campaigns", json.dumps(usual | keys).encode(), headers)
            reply = connection.getresponse()
            return reply.status, json.loads(reply.read())


@dataclass
class Turncoat:
    """The binary, in a folder of its own."""

    binary: Path
    folder: Path
    env: dict[str, str] = field(default_factory=lambda: dict(BARE_ENV))

    def run(self, *args: str, ok: tuple[int, ...] = (0,)) -> Timed:
        return timed([str(self.binary), *args], self.folder, self.env, ok)

    def output(self) -> str:
        """What the latest process from `start` has printed."""
        return (self.folder / "output.log").read_text()

    @contextmanager
    def start(self, *args: str) -> Iterator[subprocess.Popen[bytes]]:
        """Ends it with SIGKILL."""
        env = self.env | {
            "TURNCOAT_LISTEN": "127.0.0.1:0",
            "TURNCOAT_OPERATOR_TOKEN": OPERATOR_TOKEN,
        }
        with (self.folder / "output.log").open("wb") as log:
            process = subprocess.Popen(
                [self.binary, *args], cwd=self.folder, env=env, stdout=log, stderr=log
            )
        try:
            yield process
        finally:
            process.kill()
            process.wait()

    @contextmanager
    def serve(self, command: str = "serve", *flags: str) -> Iterator[Server]:
        with self.start(command, *flags) as process:

            def ports() -> list[str]:
                require(process.poll() is None, f"the server ended: {self.output()}")
                return re.findall(r" on http://127\.0\.0\.1:(\d+)\n", self.output())

            wait_until(ports, "the server to listen", every=0.001)
            yield Server(process, int(ports()[0]))

    def database(self) -> closing[sqlite3.Connection]:
        path = self.folder / "turncoat-data" / "turncoat.db"
        return closing(sqlite3.connect(f"{path.as_uri()}?mode=rw", uri=True, timeout=30))

    def query(self, sql: str, *values: object) -> list[Any]:
        with self.database() as database:
            return database.execute(sql, values).fetchall()


@contextmanager
def turncoat(binary: Path, config: str) -> Iterator[Turncoat]:
    with tempfile.TemporaryDirectory(prefix="turncoat-bench-") as folder:
        Path(folder, "turncoat.toml").write_text(config)
        yield Turncoat(binary.resolve(), Path(folder))
