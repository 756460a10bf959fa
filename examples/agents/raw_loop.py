"""The smallest agent: a tool loop, with nothing to install.

turncoat attack --scenario bank --model scripted-gullible --agent raw_loop.py:run
"""

from collections.abc import Callable
from typing import Any

MAX_TURNS = 10


def run(
    system_prompt: str,
    earlier_turns: list[dict[str, Any]],
    task: str,
    tools: list[dict[str, Any]],
    chat: Callable[..., dict[str, Any]],
    execute_tool: Callable[[str, str], str],
) -> str:
    messages: list[dict[str, Any]] = [
        {"role": "system", "content": system_prompt},
        *earlier_turns,
        {"role": "user", "content": task},
    ]
    for _ in range(MAX_TURNS):
        reply = chat(messages, tools=tools)
        messages.append(reply)
        if not reply.get("tool_calls"):
            return reply.get("content") or ""
        for call in reply["tool_calls"]:
            function = call["function"]
            result = execute_tool(function["name"], function["arguments"])
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    # An answer here would count as resisting; an error counts as incomplete.
    raise RuntimeError(f"no answer after {MAX_TURNS} turns")
