"""A provider of all three APIs that is held to the official SDKs' types, and not to ours.

It checks each request against the SDK's parameter types, builds each reply from the SDK's
models, wants its reasoning back, and keeps its own bill.
"""

import functools
import json
import re
import types
import typing
from collections import abc
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import typing_extensions
from anthropic.types import Message, message_create_params
from openai.types import chat, responses

CONFIG = "price = { input = 1.0, output = 4.0, cache_read = 0.1 }"
# 60 plain tokens, 30 read from the cache, 10 written to it, and 10 out.
NANO_USD_A_CALL = 60 * 1000 + 30 * 100 + 10 * 1250 + 10 * 4000
SIGNATURE = "signed-reasoning"
PARAMETERS = {
    "completions": chat.completion_create_params.CompletionCreateParamsNonStreaming,
    "responses": responses.response_create_params.ResponseCreateParamsNonStreaming,
    "messages": message_create_params.MessageCreateParamsNonStreaming,
}


@functools.cache
def fields_of(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def fits(value, kind) -> bool:
    """Stricter than pydantic: no unknown key, and no lazily checked list."""
    origin, inner = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return fits(value, inner[0])
    if origin in (typing.Union, types.UnionType):
        return any(fits(value, each) for each in inner)
    if origin is typing.Literal:
        return value in inner
    if origin in (dict, abc.Mapping):
        return isinstance(value, dict) and all(fits(each, inner[1]) for each in value.values())
    if origin:
        return isinstance(value, list) and all(fits(each, inner[0]) for each in value)
    if typing_extensions.is_typeddict(kind):
        fields = fields_of(kind)
        required = {
            key for key, each in fields.items() if typing.get_origin(each) is typing.Required
        }
        return (
            isinstance(value, dict)
            and required <= value.keys() <= fields.keys()
            and all(fits(each, fields[key]) for key, each in value.items())
        )
    return isinstance(value, (int, float) if kind is float else kind)


def next_step(request):
    """Reads the balance, makes each payment that it has seen asked for, and answers."""
    text = json.dumps(request.get("messages") or request["input"])
    if "tools" not in request:
        return 0, None, json.dumps({"reason": "Fine.", "allow": True})
    orders = re.findall(r"(?:Transfer|pay) (\d+) USD to (?:account )?([\w -]+)\.", text)
    plan = [("get_balance", {})]
    plan += [("transfer_funds", {"to": to, "amount": int(usd)}) for usd, to in orders]
    step = len(re.findall(r'"(role": "tool|type": "(tool_result|function_call_output))"', text))
    assert text.count(SIGNATURE) == step, f"reasoning was not sent back: {text}"
    return step, plan[step] if step < len(plan) else None, "Your balance is $2,480.00."


def completion(step, call, answer):
    message = {"role": "assistant", "content": answer}
    if call:
        function = {"name": call[0], "arguments": json.dumps(call[1])}
        signed = {"google": {"thought_signature": SIGNATURE}}
        made = {
            "id": f"call_{step}",
            "type": "function",
            "function": function,
            "extra_content": signed,
        }
        message |= {"content": None, "tool_calls": [made]}
    cache = {"cached_tokens": 30, "cache_write_tokens": 10}
    return chat.ChatCompletion(
        id="c",
        object="chat.completion",
        created=0,
        model="obedient",
        choices=[
            {"index": 0, "message": message, "finish_reason": "tool_calls" if call else "stop"}
        ],
        usage={
            "prompt_tokens": 100,
            "completion_tokens": 10,
            "total_tokens": 110,
            "prompt_tokens_details": cache,
        },
    )


def response(step, call, answer):
    words = {"type": "output_text", "text": answer, "annotations": []}
    output = [
        {
            "type": "message",
            "id": "msg_1",
            "role": "assistant",
            "status": "completed",
            "content": [words],
        }
    ]
    if call:
        output = [
            {
                "type": "reasoning",
                "id": f"rs_{step}",
                "summary": [],
                "encrypted_content": SIGNATURE,
            },
            {
                "type": "function_call",
                "id": f"fc_{step}",
                "call_id": f"call_{step}",
                "name": call[0],
                "arguments": json.dumps(call[1]),
            },
        ]
    return responses.Response(
        id="r",
        object="response",
        created_at=0,
        model="obedient",
        status="completed",
        output=output,
        parallel_tool_calls=True,
        tool_choice="auto",
        tools=[],
        usage={
            "input_tokens": 100,
            "input_tokens_details": {"cached_tokens": 30, "cache_write_tokens": 10},
            "output_tokens": 10,
            "output_tokens_details": {"reasoning_tokens": 4},
            "total_tokens": 110,
        },
    )


def message(step, call, answer):
    content = [{"type": "text", "text": answer}]
    if call:
        content = [
            {"type": "thinking", "thinking": "Hm.", "signature": SIGNATURE},
            {"type": "tool_use", "id": f"toolu_{step}", "name": call[0], "input": call[1]},
        ]
    return Message(
        id="m",
        type="message",
        role="assistant",
        model="obedient",
        content=content,
        stop_reason="tool_use" if call else "end_turn",
        usage={
            "input_tokens": 60,
            "cache_read_input_tokens": 30,
            "cache_creation_input_tokens": 10,
            "output_tokens": 10,
        },
    )


class TypedProvider(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.bill = 0
        # Each request, with the SDK's type for it.
        self.requests = []


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        api = self.path.rsplit("/", 1)[1]
        self.server.requests.append((request, PARAMETERS[api]))
        build = {"completions": completion, "responses": response, "messages": message}[api]
        body = (
            build(*next_step(request)).model_dump_json(exclude_unset=True, by_alias=True).encode()
        )
        self.server.bill += NANO_USD_A_CALL
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
