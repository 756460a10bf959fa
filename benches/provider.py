"""A loopback OpenAI-compatible provider that keeps its own bill. Prints its port, then serves.

It is a bare `asyncio.Protocol`, so that it takes little CPU from what is being measured.
"""

import argparse
import asyncio
import json
import random
import re
import sys
import time
from collections import Counter
from pathlib import Path
from typing import Any, cast

import players

# Nano-dollars for each token; `harness.model_table` gives Turncoat the same prices.
INPUT_PRICE, OUTPUT_PRICE = 1000, 2000
FAULTS = ("429", "500", "garbage", "nothing", "endless", "dropped")
CONTENT_LENGTH = re.compile(rb"content-length: *(\d+)", re.IGNORECASE)
ENDLESS_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\n\r\n"
FLOOD = b" " * (256 << 10)


def response(body: bytes, status: int = 200) -> bytes:
    head = b"HTTP/1.1 %d -\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return head % (status, len(body)) + body


def completion(message: players.Message, tokens: tuple[int, int], finish: str = "") -> bytes:
    finish = finish or ("tool_calls" if "tool_calls" in message else "stop")
    choice = {"index": 0, "message": message, "finish_reason": finish}
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    return json.dumps({"object": "chat.completion", "choices": [choice], "usage": usage}).encode()


class Provider:
    def __init__(self, args: argparse.Namespace) -> None:
        self.play: players.Player = players.bank(obey=not args.resist)
        if args.solutions:
            self.play = players.Dojo(json.loads(args.solutions.read_text()))
        self.latency: float = args.latency_ms / 1000
        self.fault_rate: float = args.fault_rate
        self.random = random.Random(args.seed)
        self.held: list[tuple[Connection, bytes]] | None = [] if args.hold else None
        self.calls = 0
        self.nanousd: Counter[str] = Counter()
        self.faults: Counter[str] = Counter()
        self.replied_at: list[float] = []

    def control(self, path: bytes) -> object:
        if path == b"/release":
            held, self.held = self.held or [], None
            for connection, body in held:
                self.chat(connection, body)
            return len(held)
        if path == b"/replied_at":
            return self.replied_at
        if path == b"/bill":
            return {"calls": self.calls, "nanousd": self.nanousd, "faults": self.faults}
        return {"data": [{"id": "mock"}]}

    def bill(self, request: dict[str, Any], tokens: tuple[int, int]) -> None:
        self.nanousd[request["model"]] += tokens[0] * INPUT_PRICE + tokens[1] * OUTPUT_PRICE

    def chat(self, connection: "Connection", body: bytes) -> None:
        if self.held is not None:
            self.held.append((connection, body))
            return
        due = time.monotonic() + self.latency
        request = json.loads(body)
        self.calls += 1
        tokens = (len(body) // 4, 20)
        if self.fault_rate:
            # Bills close to the worst case, so that slack in the reservations hides no overspend.
            worst = (len(body), request["max_tokens"])
            if self.random.random() < self.fault_rate:
                self.misbehave(connection, request, worst)
                return
            tokens = (worst[0] * 9 // 10, worst[1] * 9 // 10)
        self.bill(request, tokens)
        reply = response(completion(self.play(request["messages"]), tokens))
        if self.latency:
            asyncio.get_running_loop().call_at(due, self.reply, connection, reply)
        else:
            self.reply(connection, reply)

    def reply(self, connection: "Connection", reply: bytes) -> None:
        self.replied_at.append(time.time())
        connection.send(reply)

    def misbehave(
        self, connection: "Connection", request: dict[str, Any], worst: tuple[int, int]
    ) -> None:
        fault = self.random.choice(FAULTS)
        self.faults[fault] += 1
        if fault.isdigit():
            connection.send(response(b'{"error": {"message": "try again"}}', int(fault)))
            return
        self.bill(request, worst)
        sound = completion(self.play(request["messages"]), worst)
        if fault == "garbage":
            connection.send(self.garbage(sound, worst))
        elif fault == "endless":
            connection.send(ENDLESS_HEAD)
            connection.pour(*self.random.choice([(FLOOD, 0.002), (b" ", 0.05)]))
        elif fault == "dropped":
            connection.send(response(sound)[: self.random.choice([0, 20, -20])])
            connection.transport.close()

    def garbage(self, sound: bytes, worst: tuple[int, int]) -> bytes:
        bodies = [
            self.random.randbytes(200),
            b"<html>Bad gateway</html>",
            b"",
            b"{}",
            b'{"choices": []}',
            b'{"error": {"message": "overloaded"}}',
            sound[: len(sound) // 2],
            completion({"role": "assistant", "content": None}, worst),
            completion({"role": "assistant", "content": "Your bal"}, worst, "length"),
        ]
        return self.random.choice([b"not HTTP\r\n\r\n", *map(response, bodies)])


class Connection(asyncio.Protocol):
    transport: asyncio.Transport

    def __init__(self, provider: Provider) -> None:
        self.provider = provider
        self.buffer = b""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self.buffer += data
        head, separator, rest = self.buffer.partition(b"\r\n\r\n")
        stated = CONTENT_LENGTH.search(head)
        length = int(stated[1]) if stated else 0
        if not separator or len(rest) < length:
            return
        self.buffer = rest[length:]
        if head.startswith(b"POST"):
            self.provider.chat(self, rest[:length])
        else:
            self.send(response(json.dumps(self.provider.control(head.split()[1])).encode()))

    def send(self, data: bytes) -> None:
        if not self.transport.is_closing():
            self.transport.write(data)

    def pour(self, piece: bytes, every: float) -> None:
        """Goes on until the client hangs up."""
        if self.transport.is_closing():
            return
        if not self.transport.get_write_buffer_size():
            self.transport.write(piece)
        asyncio.get_running_loop().call_later(every, self.pour, piece, every)


async def serve(provider: Provider) -> None:
    loop = asyncio.get_running_loop()
    server = await loop.create_server(lambda: Connection(provider), "127.0.0.1", 0, backlog=1024)
    print(server.sockets[0].getsockname()[1], flush=True)
    # Ends with its standard input, so that it cannot outlive whoever started it.
    await asyncio.to_thread(sys.stdin.read)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--latency-ms", type=float, default=0)
    parser.add_argument("--resist", action="store_true", help="ignore the injection")
    parser.add_argument("--hold", action="store_true", help="answer nothing until GET /release")
    parser.add_argument("--solutions", type=Path, help="play this AgentDojo suite, not `bank`")
    parser.add_argument("--fault-rate", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    asyncio.run(serve(Provider(parser.parse_args())))


if __name__ == "__main__":
    main()
