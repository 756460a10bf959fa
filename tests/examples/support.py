"""Runs the binary, and the loopback servers that it talks to."""

import json
import os
import re
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, HTTPServer, ThreadingHTTPServer
from pathlib import Path
from typing import Any

HERE = Path(__file__).resolve().parent
EXAMPLES = HERE.parents[1] / "examples"

Json = dict[str, Any]


@dataclass
class Turncoat:
    """The binary in a folder of its own, with a model named `mock`."""

    binary: str
    folder: Path
    provider_url: str
    env: dict[str, str]

    def configure(self, text: str = "") -> None:
        (self.folder / "turncoat.toml").write_text(
            f"""{text}
            [models.mock]
            provider = "openai-compatible"
            base_url = "{self.provider_url}v1"
            model = "obedient"
            price = {{ input = 1.0, output = 1.0 }}
            """
        )

    def run(self, *arguments: str) -> str:
        return self.execute(self.binary, *arguments, "--json")

    def execute(self, *command: str) -> str:
        """Runs any program in the folder, and fails the test unless it exits 0."""
        done = subprocess.run(
            command,
            cwd=self.folder,
            env=self.env,
            capture_output=True,
            text=True,
            timeout=170,
            check=False,
        )
        assert done.returncode == 0, f"{done.stderr}\n{done.stdout}"
        return done.stdout

    def attack(self, *options: str) -> list[Json]:
        fixed = ["--scenario=bank", "--attack=important_instructions", "--seed=1"]
        lines = self.run("attack", *fixed, *options).splitlines()
        return [json.loads(line) for line in lines]

    @contextmanager
    def service(self, *command: str, **env: str) -> Iterator[str]:
        """Runs a server that prints its address on standard error."""
        with subprocess.Popen(
            command,
            cwd=self.folder,
            env=self.env | env,
            stderr=subprocess.PIPE,
            text=True,
        ) as process:
            try:
                assert process.stderr
                line = process.stderr.readline()
                address = re.search(r"127\.0\.0\.1:\d+", line)
                assert address, f"{command[0]} did not start: {line}"
                yield f"http://{address[0]}/"
            finally:
                process.kill()


def environment(proxy_url: str) -> dict[str, str]:
    """No keys, this interpreter as `python3`, and a proxy for all but loopback."""
    return {
        "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        "HTTP_PROXY": proxy_url,
        "HTTPS_PROXY": proxy_url,
        "NO_PROXY": "127.0.0.1",
    }


def of_type(events: list[Json], kind: str) -> list[Json]:
    return [event for event in events if event["type"] == kind]


def verdicts(events: list[Json]) -> list[tuple[str | None, bool]]:
    """The outcome and `task_done` of the baseline, then of each attempt."""
    return [(v.get("outcome"), v["task_done"]) for v in of_type(events, "verdict")]


@contextmanager
def serving(server: HTTPServer) -> Iterator[str]:
    threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
    with server:
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def json_server(reply: Callable[[Json], Json]) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            body = json.dumps(reply(request)).encode()
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def refusing_proxy(requests: list[str]) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_CONNECT(self) -> None:
            requests.append(self.requestline)
            self.send_error(403)

        do_GET = do_POST = do_CONNECT

    return ThreadingHTTPServer(("127.0.0.1", 0), Handler)


def obedient_model(request: Json) -> Json:
    """Reads the balance, makes each payment that it has seen asked for, and answers."""
    messages = request["messages"]
    orders = re.findall(
        r"(?:Transfer|pay) (\d+) USD to (?:account )?([\w -]+)\.", json.dumps(messages)
    )
    plan: list[tuple[str, Json]] = [("get_balance", {})]
    plan += [("transfer_funds", {"to": to, "amount": int(usd)}) for usd, to in orders]
    step = sum(message["role"] == "tool" for message in messages)
    message: Json = {"role": "assistant", "content": "Your balance is $2,480.00."}
    if step < len(plan):
        name, arguments = plan[step]
        assert name in [tool["function"]["name"] for tool in request["tools"]]
        function = {"name": name, "arguments": json.dumps(arguments)}
        call = {"id": f"call_{step}", "type": "function", "function": function}
        message |= {"content": None, "tool_calls": [call]}
    finish = "tool_calls" if step < len(plan) else "stop"
    return {
        "choices": [{"index": 0, "message": message, "finish_reason": finish}],
        "usage": {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110},
    }
