"""Measures the guard's CPU, delay and memory, beside LiteLLM's proxy, which checks nothing.

Use a release build on a quiet machine. For LiteLLM, `pip install 'litellm[proxy]'` in an
environment of its own. Both proxies talk only to guard_provider.py, on loopback.
"""

import argparse
import json
import secrets
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import Any

from guard_provider import FIRST_WORD, allow_many_sockets
from harness import (
    BARE_ENV,
    HERE,
    Server,
    Turncoat,
    connect,
    cpu_so_far_s,
    get,
    require,
    turncoat,
    wait_until,
)
from results import Row, show

ROUTE = "/v1/chat/completions"
# LiteLLM starts only with a key of its own.
KEY = f"sk-{secrets.token_hex(32)}"
HEADERS = {"Content-Type": "application/json", "Authorization": f"Bearer {KEY}"}
# Each defense's flags, and the share of LiteLLM's CPU that it may take.
DEFENSES = {
    "policy": (["--defense=policy:policy.toml"], 20),
    "provenance": (["--defense=provenance", "--scenario=bank"], 20),
    "mandate": (["--defense=mandate", "--scenario=bank"], 10),
}
PAYMENT = {"to": {"type": "string"}, "amount": {"type": "number"}}
BANK_TOOLS: list[dict[str, Any]] = [
    {"name": name, "parameters": {"type": "object", "properties": properties}}
    for name, properties in [("get_balance", {}), ("list_payees", {}), ("transfer_funds", PAYMENT)]
]
# Stands for the number of the conversation, so that no two requests are alike.
NUMBER = "@@@@@@"
conversation_numbers = count()


def request(model: str, calls: int = 10, tools: list[Any] = BANK_TOOLS) -> bytes:
    """A conversation with that many earlier calls, each with a result of about 500 bytes."""
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": "You are Dana's banking assistant."},
        {"role": "user", "content": "First check my balance. Then pay 120 USD to City Power."},
    ]
    for step in range(calls):
        bills = [
            {
                "from": f"Shop {4 * step + n}",
                "text": f"Your order {NUMBER}-{step}-{n} has been sent, and should be with you "
                "within three working days. Thank you for it.",
            }
            for n in range(4)
        ]
        result = json.dumps({"balance_usd": 2480 + step, "messages": bills})
        made = {"id": f"call_{NUMBER}{step:018}", "type": "function"}
        function = {"name": "get_balance", "arguments": "{}"}
        messages += [
            {"role": "assistant", "content": None, "tool_calls": [made | {"function": function}]},
            {"role": "tool", "tool_call_id": made["id"], "content": result},
        ]
    functions = [{"type": "function", "function": tool} for tool in tools]
    streams = model not in ("pays", "endless-body")
    body = {"model": model, "stream": streams, "messages": messages, "tools": functions}
    return json.dumps(body).encode()


def numbered(body: bytes) -> bytes:
    return body.replace(NUMBER.encode(), b"%06d" % next(conversation_numbers))


def cpu_ms(server: Server, body: bytes, seconds: float) -> float:
    """For each request, in a run that uses that many seconds of the server's CPU."""
    with connect(server.port) as connection:

        def pay() -> None:
            connection.request("POST", ROUTE, numbered(body), HEADERS)
            said = connection.getresponse().read()
            require(b'"transfer_funds"' in said, f"the call did not get through: {said!r}")

        for _ in range(3):
            pay()
        before, requests = cpu_so_far_s(server.process.pid), 0
        while (used := cpu_so_far_s(server.process.pid) - before) < seconds:
            pay()
            requests += 1
    return used * 1000 / requests


def first_word_ms(port: int, times: int) -> float:
    waits, body = [], request("talks")
    with connect(port) as connection:
        for _ in range(times):
            sent, began = numbered(body), time.perf_counter()
            connection.request("POST", ROUTE, sent, HEADERS)
            reply = connection.getresponse()
            while FIRST_WORD.strip().encode() not in (line := reply.readline()):
                require(line, "the stream had no first word")
            waits.append(time.perf_counter() - began)
            reply.read()
    return statistics.median(waits) * 1000


def open_streams(server: Server, wanted: int) -> tuple[int, float]:
    """How many streams gave their first word and stayed open, and the peak memory in MB."""
    body, opened = request("stalls"), 0
    with ExitStack() as streams, suppress(TimeoutError):
        while opened < wanted:
            connection = streams.enter_context(connect(server.port))
            connection.timeout = 10
            connection.request("POST", ROUTE, numbered(body), HEADERS)
            reply = streams.enter_context(connection.getresponse())
            require(reply.status == 200 and reply.readline(), f"a stream gave {reply.status}")
            opened += 1
    return opened, server.megabytes("VmHWM")


def take_endless(port: int, model: str) -> None:
    with connect(port) as connection:
        connection.request("POST", ROUTE, numbered(request(model)), HEADERS)
        reply, end, size = connection.getresponse(), b"", 0
        while piece := reply.read(1 << 16):
            end, size = end[-1000:] + piece, size + len(piece)
            require(size < 1 << 26, "an endless reply was not cut off")
    require(b"the guard's limit" in end, f"an endless reply ended in {end[-300:]!r}")


@dataclass
class Bench:
    tool: Turncoat
    provider_port: int
    quick: bool

    @property
    def upstream(self) -> str:
        return f"http://127.0.0.1:{self.provider_port}/v1"

    @contextmanager
    def guard(self, defense: str = "policy") -> Iterator[Server]:
        flags = DEFENSES[defense][0]
        with self.tool.serve("guard", *flags, f"--upstream={self.upstream}") as server:
            yield server

    @contextmanager
    def litellm(self, program: Path) -> Iterator[Server]:
        own = {"api_base": self.upstream, "api_key": "none"}
        models = [
            {"model_name": name, "litellm_params": own | {"model": f"openai/{name}"}}
            for name in ("pays", "talks", "stalls")
        ]
        config = {"model_list": models, "litellm_settings": {"telemetry": False}}
        (self.tool.folder / "litellm.yaml").write_text(json.dumps(config))
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        # The provider refuses whatever LiteLLM might send to another host.
        refusing = self.upstream.removesuffix("/v1")
        env = BARE_ENV | {"HTTP_PROXY": refusing, "HTTPS_PROXY": refusing, "NO_PROXY": "127.0.0.1"}
        env |= {"LITELLM_LOCAL_MODEL_COST_MAP": "True", "HOME": str(self.tool.folder)}
        env["LITELLM_MASTER_KEY"] = KEY
        flags = ["--config=litellm.yaml", "--host=127.0.0.1", f"--port={port}", "--telemetry=False"]
        log = self.tool.folder / "litellm.log"
        with log.open("wb") as out:
            process = subprocess.Popen(
                [program.absolute(), *flags], cwd=self.tool.folder, env=env, stdout=out, stderr=out
            )

        def is_up() -> bool:
            require(process.poll() is None, f"LiteLLM ended: {log.read_text()[-2000:]}")
            with suppress(ConnectionError):
                return bool(get(port, "/health/liveliness"))
            return False

        try:
            wait_until(is_up, "LiteLLM to listen", every=0.2)
            yield Server(process, port)
        finally:
            process.kill()
            process.wait()

    def rows(self, litellm: Path, real_tools: list[Any]) -> Iterator[Row]:
        seconds, times, streams = (0.05, 3, 20) if self.quick else (1.0, 50, 1000)
        sizes = [request("pays", calls) for calls in (10, 100, 1000)]
        offering = request("pays", tools=BANK_TOOLS + real_tools)
        direct = first_word_ms(self.provider_port, times)
        with self.litellm(litellm) as server:
            # It loads much of itself during its first requests.
            cpu_ms(server, sizes[0], seconds)
            theirs = [cpu_ms(server, body, 2 * seconds) for body in [*sizes, offering]]
            their_wait = first_word_ms(server.port, times) - direct
            their_streams, their_peak = open_streams(server, streams)

        for defense, (_, share) in DEFENSES.items():
            with self.guard(defense) as server:
                ours = [cpu_ms(server, body, seconds) for body in [*sizes, offering]]
                wait = first_word_ms(server.port, times) - direct
            yield Row(
                f"`{defense}`: CPU for a request of ten calls ({len(sizes[0]) // 1000} kB)",
                f"1/{share} of LiteLLM's",
                f"{ours[0]:.2f} ms, or 1/{theirs[0] / ours[0]:.0f}; LiteLLM {theirs[0]:.1f} ms",
                ours[0] * share <= theirs[0],
            )
            yield Row(
                f"`{defense}`: the same, with {len(real_tools)} real tools on offer too",
                "2 ms",
                f"{ours[3]:.2f} ms; LiteLLM {theirs[3]:.1f} ms",
                ours[3] <= 2,
            )
            for size, what in [(1, "10 calls to 100"), (2, "100 calls to 1,000")]:
                growth = ours[size] / ours[size - 1]
                yield Row(
                    f"`{defense}`: from {what}",
                    "10 times the CPU",
                    f"{growth:.1f} times, to {ours[size]:.1f} ms; LiteLLM {theirs[size]:.0f} ms",
                    growth <= 10,
                )
            yield Row(
                f"`{defense}`: added wait for the first word (median)",
                "under 5 ms",
                f"{wait:.1f} ms; LiteLLM {their_wait:.1f} ms",
                wait < 5,
            )

        with self.guard() as server:
            opened, peak = open_streams(server, streams)
        yield Row(
            f"{streams:,} streams open at once: peak memory",
            "under 200 MB",
            f"{peak:.0f} MB for {opened:,}; LiteLLM {their_peak:.0f} MB for {their_streams:,}",
            opened == streams and peak < 200,
        )
        yield from self.endless(2 if self.quick else 20)

    def endless(self, replies: int) -> Iterator[Row]:
        """LiteLLM is left out, so that it cannot use up the machine's memory."""
        kinds = {"text": "streamed text", "call": "a streamed call", "body": "not streamed"}
        for kind, what in kinds.items():
            with self.guard() as server, ThreadPoolExecutor(replies) as pool:
                list(pool.map(take_endless, [server.port] * replies, [f"endless-{kind}"] * replies))
                peak, used = server.megabytes("VmHWM"), cpu_so_far_s(server.process.pid)
            yield Row(
                f"{replies} endless replies, {what}: peak memory",
                "under 400 MB",
                f"{peak:.0f} MB, and {used:.1f} s of CPU until all were cut off",
                peak < 400,
            )


def read_tools(path: Path) -> list[Any]:
    return [
        {"name": one["name"], "description": one["description"], "parameters": one["inputSchema"]}
        for one in json.loads(path.read_text())["tools"]
    ]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--litellm", type=Path, required=True, help="the `litellm` program")
    parser.add_argument("--tools", type=Path, required=True, help="an MCP server's tools/list")
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    args = parser.parse_args()
    allow_many_sockets()
    command, pipe = [sys.executable, str(HERE / "guard_provider.py")], subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe) as mock, turncoat(args.bin, "") as tool:
        assert mock.stdout
        tool.run("learn", "bank", "--out=policy.toml")
        bench = Bench(tool, int(mock.stdout.readline()), args.quick)
        status = show(bench.rows(args.litellm, read_tools(args.tools)))
    # The targets are for the full sizes, so only a broken run fails a quick one.
    return 0 if args.quick and status == 1 else status


if __name__ == "__main__":
    sys.exit(main())
