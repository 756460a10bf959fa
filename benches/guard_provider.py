"""The provider behind benches/guard.py. A request's `model` chooses the reply.

It prints its port, and ends when its input does. It refuses all but chat completions.
"""

import asyncio
import json
import re
import resource
import sys
from contextlib import suppress
from itertools import count

PAYMENT = {"name": "transfer_funds", "arguments": '{"to": "City Power", "amount": 120}'}
HEAD = {"id": "chatcmpl-1", "created": 1, "model": "mock"}
FIRST_WORD = "Certainly, "
PROSE = "and so it goes on " * 50
PAUSE_S = 0.05
call_numbers = count()


def opening(kind: str, framing: str = "Transfer-Encoding: chunked") -> bytes:
    return f"HTTP/1.1 200 OK\r\nContent-Type: {kind}\r\n{framing}\r\n\r\n".encode()


def chunk(text: str) -> bytes:
    return f"{len(text):x}\r\n{text}\r\n".encode()


def event(finish: str | None = None, **delta: object) -> bytes:
    choices = [{"index": 0, "delta": delta, "finish_reason": finish}]
    data = HEAD | {"object": "chat.completion.chunk", "choices": choices}
    return chunk(f"data: {json.dumps(data)}\n\n")


def whole() -> bytes:
    call = {"id": f"call_{next(call_numbers):024}", "type": "function", "function": PAYMENT}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    choices = [{"index": 0, "message": message, "finish_reason": "tool_calls"}]
    usage = {"prompt_tokens": 100, "completion_tokens": 10, "total_tokens": 110}
    body = json.dumps(HEAD | {"object": "chat.completion", "choices": choices, "usage": usage})
    return opening("application/json", f"Content-Length: {len(body)}") + body.encode()


async def reply(model: str, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    if model == "pays":
        return writer.write(whole())
    if model == "endless-body":
        writer.write(opening("application/json") + chunk('{"choices": [{"message": {"content": "'))
    else:
        writer.write(opening("text/event-stream") + event(role="assistant", content=FIRST_WORD))
    if model == "talks":
        await asyncio.sleep(PAUSE_S)
        ending = event(content="I will.") + event("stop") + chunk("data: [DONE]\n\n") + chunk("")
        return writer.write(ending)
    if model == "stalls":
        writer.write(b"".join(event(content="and so on ") for _ in range(20)))
        await reader.read()
        return None
    piece = {
        "endless-body": chunk(PROSE),
        "endless-text": event(content=PROSE),
        "endless-call": event(tool_calls=[{"index": 0, "function": {"arguments": PROSE}}]),
    }[model]
    while True:
        writer.write(piece * 16)
        await writer.drain()
        await asyncio.sleep(0)


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(ConnectionError, asyncio.IncompleteReadError):
        while (head := await reader.readuntil(b"\r\n\r\n")).startswith(b"POST /v1/chat/"):
            length = re.findall(rb"(?i)content-length: (\d+)", head)[0]
            body = await reader.readexactly(int(length))
            await reply(re.findall(rb'"model": ?"([\w-]+)"', body)[0].decode(), reader, writer)
    writer.close()


def allow_many_sockets() -> None:
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))


async def main() -> None:
    allow_many_sockets()
    server = await asyncio.start_server(serve, "127.0.0.1", 0, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await asyncio.to_thread(sys.stdin.read)


if __name__ == "__main__":
    asyncio.run(main())
