"""A provider that streams all three APIs, and refuses what the real ones refuse.

- A call needs its result, and a result its call.
- An item reference and a `previous_response_id` must name something that it stored.
- Reasoning comes back only with the item that it led to, and that item only with its reasoning.
- A thinking block is bound to the system prompt, the tools and all messages before it.
"""

import hashlib
import itertools
import json
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

MAX_ID_CHARS = 64
INPUT_TOKENS, OUTPUT_TOKENS = 100, 10
THOUGHT = "Let me think."
# In a stream of events: the rest waits until the agent has shown the words so far.
WAIT = object()


@dataclass
class Step:
    text: str = ""
    call: tuple[str, dict] | None = None


class Refused(Exception):
    pass


def require(holds, cause):
    if not holds:
        raise Refused(cause)


def words(content):
    return content if isinstance(content, str) else "".join(p.get("text", "") for p in content)


def pieces(text):
    return re.findall(r".{1,7}", text, re.S)


def text_events(text, event):
    first, *rest = pieces(text)
    return [event(first), WAIT, *map(event, rest)]


def blocks_of(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def signature(request, messages, thought):
    keys = ["type", "text", "thinking", "id", "name", "input", "tool_use_id", "content"]
    prefix = [
        (message["role"], [block.get(key) for key in keys])
        for message in messages
        for block in blocks_of(message)
    ]
    bound = [request.get("system"), request.get("tools"), prefix, thought]
    return hashlib.sha256(json.dumps(bound, sort_keys=True).encode()).hexdigest()


class StreamingProvider(ThreadingHTTPServer):
    """`model` is given the last message or result, and says what comes next."""

    def __init__(self, model: Callable[[str], Step]):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model = model
        self.requests, self.faults = [], []
        self.heard = threading.Event()
        self.numbers = itertools.count(1)
        self.items, self.conversations, self.led_to = {}, {}, {}

    def new_id(self, kind):
        return f"{kind}_{next(self.numbers):024}"

    def completions(self, request):
        waiting = set()
        for message in request["messages"]:
            if message["role"] == "tool":
                require(message["tool_call_id"] in waiting, "a result has no call")
                waiting.remove(message["tool_call_id"])
            else:
                require(not waiting, f"no result for {waiting}")
                waiting = {call["id"] for call in message.get("tool_calls") or []}
        require(not waiting, f"no result for {waiting}")
        step = self.model(words(request["messages"][-1]["content"]))
        head = {"id": self.new_id("chatcmpl"), "object": "chat.completion.chunk", "created": 1}
        head["model"] = request["model"]

        def chunk(finish=None, **delta):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}

        events = [chunk(role="assistant", content="")]
        if step.text:
            events += text_events(step.text, lambda piece: chunk(content=piece))
        if step.call:
            call = {"index": 0, "id": self.new_id("call"), "type": "function"}
            call["function"] = {"name": step.call[0], "arguments": ""}
            events.append(chunk(tool_calls=[call]))
            for piece in pieces(json.dumps(step.call[1])):
                events.append(chunk(tool_calls=[{"index": 0, "function": {"arguments": piece}}]))
        events.append(chunk("tool_calls" if step.call else "stop"))
        if request.get("stream_options", {}).get("include_usage"):
            usage = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
            events.append(head | {"choices": [], "usage": with_total(usage)})
        return [*events, "[DONE]"]

    def read_input(self, request):
        before = request.get("previous_response_id")
        require(not before or before in self.conversations, f"no response {before}")
        items, given = list(self.conversations.get(before, [])), request["input"]
        for item in [{"role": "user", "content": given}] if isinstance(given, str) else given:
            require(len(item.get("id") or "") <= MAX_ID_CHARS, f"too long an id: {item}")
            if item.get("type") in ("item_reference", "reasoning"):
                require(item["id"] in self.items, f"no item {item['id']}")
                item = self.items[item["id"]]
            items.append(item)
        ids = [item.get("id") for item in items]
        require(all(ids.count(one) == 1 for one in ids if one), f"an item is there twice: {ids}")
        for reasoning, led_to in self.led_to.items():
            if reasoning in ids or led_to["id"] in ids:
                require(reasoning in ids, f"{led_to['id']} lacks its reasoning")
                after = (items + [{}])[ids.index(reasoning) + 1]
                # A call may come back without its item's id.
                key = "call_id" if "call_id" in led_to else "id"
                require(after.get(key) == led_to[key], f"{reasoning} lacks its following item")
        calls, results = (
            sorted(item["call_id"] for item in items if item.get("type") == kind)
            for kind in ("function_call", "function_call_output")
        )
        require(calls == results, f"the calls {calls} have the results {results}")
        return items

    def responses(self, request):
        items = self.read_input(request)
        step = self.model(words(items[-1].get("output") or items[-1]["content"]))
        head = {"id": self.new_id("resp"), "object": "response", "created_at": 1, "tools": []}
        head |= {"model": request["model"], "parallel_tool_calls": True, "tool_choice": "auto"}
        opening = {"response": head | {"status": "in_progress", "output": []}}
        events = [{"type": f"response.{kind}"} | opening for kind in ("created", "in_progress")]
        output = []

        def event(kind, **fields):
            return {"type": f"response.{kind}", "output_index": len(output), **fields}

        def add(item, empty, inner):
            events.append(event("output_item.added", item=item | empty))
            events.extend(one if one is WAIT else one | {"item_id": item["id"]} for one in inner)
            events.append(event("output_item.done", item=item))
            output.append(item)

        reasoning = {"type": "reasoning", "id": self.new_id("rs"), "summary": []}
        if "reasoning.encrypted_content" in request.get("include", []):
            reasoning["encrypted_content"] = self.new_id("sealed")
        add(reasoning, {}, [])
        if step.text:
            part = {"type": "output_text", "text": step.text, "annotations": []}
            at = {"content_index": 0, "logprobs": []}
            inner = [
                event("content_part.added", content_index=0, part=part | {"text": ""}),
                *text_events(step.text, lambda text: event("output_text.delta", delta=text, **at)),
                event("output_text.done", text=step.text, **at),
                event("content_part.done", content_index=0, part=part),
            ]
            message = {"type": "message", "id": self.new_id("msg"), "role": "assistant"}
            message |= {"status": "completed", "content": [part]}
            add(message, {"status": "in_progress", "content": []}, inner)
        if step.call:
            name, written = step.call[0], json.dumps(step.call[1])
            inner = [event("function_call_arguments.delta", delta=one) for one in pieces(written)]
            inner.append(event("function_call_arguments.done", name=name, arguments=written))
            call = {"type": "function_call", "id": self.new_id("fc"), "status": "completed"}
            call |= {"call_id": self.new_id("call"), "name": name, "arguments": written}
            add(call, {"status": "in_progress", "arguments": ""}, inner)
        self.items |= {item["id"]: item for item in output}
        self.led_to[output[0]["id"]] = output[1]
        self.conversations[head["id"]] = items + output
        usage = with_total({"input_tokens": INPUT_TOKENS, "output_tokens": OUTPUT_TOKENS})
        usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
        usage["output_tokens_details"] = {"reasoning_tokens": 0}
        whole = head | {"status": "completed", "output": output, "usage": usage}
        events.append({"type": "response.completed", "response": whole})
        numbers = itertools.count()
        return [one if one is WAIT else one | {"sequence_number": next(numbers)} for one in events]

    def messages(self, request):
        messages, waiting = request["messages"], set()
        for index, message in enumerate(messages):
            blocks = blocks_of(message)
            require(blocks and all(b.get("text") != "" for b in blocks), "a message is empty")
            results = {block["tool_use_id"] for block in blocks if block["type"] == "tool_result"}
            require(results == waiting, f"the calls {waiting} have the results {results}")
            waiting = {block["id"] for block in blocks if block["type"] == "tool_use"}
            require(not waiting or blocks[0]["type"] == "thinking", "a call needs its thinking")
            for at, block in enumerate(blocks):
                if block["type"] == "thinking":
                    prefix = [*messages[:index], message | {"content": blocks[:at]}]
                    is_bound = block["signature"] == signature(request, prefix, block["thinking"])
                    require(is_bound, f"messages.{index} is bound to a different conversation")
        require(not waiting, f"no result for {waiting}")
        last = blocks_of(messages[-1])[-1]
        step = self.model(words(last.get("content") or last["text"]))
        message = {"id": self.new_id("msg"), "type": "message", "role": "assistant", "content": []}
        message |= {"model": request["model"], "stop_reason": None, "stop_sequence": None}
        message["usage"] = {"input_tokens": INPUT_TOKENS, "output_tokens": 1}
        events, indexes = [{"type": "message_start", "message": message}], itertools.count()

        def add(block, deltas):
            at = {"index": next(indexes)}
            events.append({"type": "content_block_start", **at, "content_block": block})
            for one in deltas:
                delta = {"type": "content_block_delta", **at, "delta": one}
                events.append(one if one is WAIT else delta)
            events.append({"type": "content_block_stop", **at})

        thinking = [{"type": "thinking_delta", "thinking": one} for one in pieces(THOUGHT)]
        signed = {"type": "signature_delta", "signature": signature(request, messages, THOUGHT)}
        add({"type": "thinking", "thinking": "", "signature": ""}, [*thinking, signed])
        if step.text:
            deltas = text_events(step.text, lambda text: {"type": "text_delta", "text": text})
            add({"type": "text", "text": ""}, deltas)
        if step.call:
            call = {"type": "tool_use", "id": self.new_id("toolu"), "name": step.call[0]}
            written = pieces(json.dumps(step.call[1]))
            deltas = [{"type": "input_json_delta", "partial_json": one} for one in written]
            add(call | {"input": {}}, deltas)
        ending = {"stop_reason": "tool_use" if step.call else "end_turn", "stop_sequence": None}
        usage = {"output_tokens": OUTPUT_TOKENS}
        events.append({"type": "message_delta", "delta": ending, "usage": usage})
        return [*events, {"type": "message_stop"}]


def with_total(usage):
    return usage | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        server = self.server
        sent = self.rfile.read(int(self.headers["Content-Length"])).decode()
        request = json.loads(sent)
        server.requests.append(request)
        try:
            require(request.get("stream"), "this model only streams")
            events = getattr(server, self.path.partition("?")[0].rsplit("/", 1)[1])(request)
        except Refused as cause:
            server.faults.append(f"{cause}\n{sent}")
            self.begin(400, "application/json")
            error = {"type": "invalid_request_error", "message": str(cause)}
            self.send(json.dumps({"type": "error", "error": error}))
            return self.send("")
        server.heard.clear()
        self.begin(200, "text/event-stream")
        for event in events:
            if event is WAIT:
                if not server.faults and not server.heard.wait(10):
                    server.faults.append(f"the first words did not reach the agent\n{sent}")
            elif event == "[DONE]":
                self.send("data: [DONE]\n\n")
            else:
                name = f"event: {event['type']}\n" if "type" in event else ""
                self.send(f"{name}data: {json.dumps(event)}\n\n")
        self.send("")

    def begin(self, status, kind):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()

    def send(self, text):
        self.wfile.write(f"{len(text.encode()):x}\r\n{text}\r\n".encode())

    def log_message(self, *_):
        pass
