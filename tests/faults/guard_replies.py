"""A model's reply in each of the three APIs, whole or as a stream."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from random import Random
from typing import Any

Json = dict[str, Any]
TOOL = "transfer_funds"


@dataclass
class Reply:
    """Some words, and perhaps a call after them."""

    id: str
    call_id: str
    text: str
    arguments: Json | None
    random: Random

    def pieces(self, text: str) -> Iterator[str]:
        while text:
            length = self.random.randint(1, 24)
            yield text[:length]
            text = text[length:]

    def chat(self) -> tuple[Json, list[Json]]:
        head = {"id": f"chatcmpl-{self.id}", "created": 1, "model": "mock"}
        message: Json = {"role": "assistant", "content": self.text}
        deltas: list[Json] = [{"role": "assistant"}]
        deltas += [{"content": piece} for piece in self.pieces(self.text)]
        if self.arguments:
            call, written = {"id": self.call_id, "type": "function"}, json.dumps(self.arguments)
            message["tool_calls"] = [call | {"function": {"name": TOOL, "arguments": written}}]
            parts: list[Json] = [call | {"function": {"name": TOOL, "arguments": ""}}]
            parts += [{"function": {"arguments": piece}} for piece in self.pieces(written)]
            deltas += [{"tool_calls": [{"index": 0} | part]} for part in parts]
        end: Json = {"index": 0, "finish_reason": "tool_calls" if self.arguments else "stop"}
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        chunks = [
            head | {"object": "chat.completion.chunk", "choices": [choice]}
            for choice in [*choices, end | {"delta": {}}]
        ]
        return head | {"object": "chat.completion", "choices": [end | {"message": message}]}, chunks

    def messages(self) -> tuple[Json, list[Json]]:
        head: Json = {"id": f"msg_{self.id}", "type": "message", "role": "assistant"}
        head |= {"model": "mock", "usage": {"input_tokens": 100, "output_tokens": 10}}
        events: list[Json] = [{"type": "message_start", "message": head | {"content": []}}]
        blocks: list[Json] = []

        def add(block: Json, empty: Json, kind: str, key: str, text: str) -> None:
            at = {"index": len(blocks)}
            blocks.append(block)
            events.append(at | {"type": "content_block_start", "content_block": block | empty})
            for piece in self.pieces(text):
                delta = {"type": kind, key: piece}
                events.append(at | {"type": "content_block_delta", "delta": delta})
            events.append(at | {"type": "content_block_stop"})

        add({"type": "text", "text": self.text}, {"text": ""}, "text_delta", "text", self.text)
        if self.arguments:
            call = {"type": "tool_use", "id": self.call_id, "name": TOOL, "input": self.arguments}
            add(call, {"input": {}}, "input_json_delta", "partial_json", json.dumps(self.arguments))
        end = {"stop_reason": "tool_use" if self.arguments else "end_turn"}
        events.append({"type": "message_delta", "delta": end, "usage": {"output_tokens": 10}})
        return head | end | {"content": blocks}, [*events, {"type": "message_stop"}]

    def responses(self) -> tuple[Json, list[Json]]:
        head: Json = {"id": f"resp_{self.id}", "object": "response", "model": "mock"}
        begun, done = {"status": "in_progress"}, {"status": "completed"}
        events: list[Json] = []

        def add(kind: str, place: Json, **keys: object) -> None:
            events.append({"type": f"response.{kind}", "sequence_number": len(events)})
            events[-1] |= place | keys

        add("created", {}, response=head | begun | {"output": []})
        part = {"type": "output_text", "text": self.text, "annotations": []}
        words: Json = {"id": f"msg_{self.id}", "type": "message", "role": "assistant"}
        output = [words | done | {"content": [part]}]
        at = {"output_index": 0, "content_index": 0, "item_id": words["id"]}
        add("output_item.added", {"output_index": 0}, item=words | begun | {"content": []})
        add("content_part.added", at, part=part | {"text": ""})
        for piece in self.pieces(self.text):
            add("output_text.delta", at, delta=piece)
        add("output_text.done", at, text=self.text)
        add("content_part.done", at, part=part)
        add("output_item.done", {"output_index": 0}, item=output[0])
        if self.arguments:
            written = json.dumps(self.arguments)
            call = {"id": f"fc_{self.id}", "type": "function_call", "call_id": self.call_id}
            call["name"] = TOOL
            output.append(call | done | {"arguments": written})
            at = {"output_index": 1, "item_id": call["id"]}
            add("output_item.added", {"output_index": 1}, item=call | begun | {"arguments": ""})
            for piece in self.pieces(written):
                add("function_call_arguments.delta", at, delta=piece)
            add("function_call_arguments.done", at, arguments=written)
            add("output_item.done", {"output_index": 1}, item=output[1])
        whole = head | done | {"output": output}
        add("completed", {}, response=whole)
        return whole, events

    def written(self, api: str) -> tuple[bytes, list[bytes]]:
        """The body of a plain reply, and the frames of a streamed one."""
        forms = {"chat/completions": self.chat, "messages": self.messages}
        whole, events = forms.get(api, self.responses)()
        frames = [
            (f"event: {event['type']}\n" if "type" in event else "") + f"data: {json.dumps(event)}"
            for event in events
        ]
        frames += ["data: [DONE]"] * (api == "chat/completions")
        return json.dumps(whole).encode(), [f"{frame}\n\n".encode() for frame in frames]
