"""The guard's service behind the OpenAI Agents SDK's own approvals.

turncoat guard --defense policy:policy.toml --listen 127.0.0.1:8090 &
TURNCOAT_GUARD_URL=http://127.0.0.1:8090/ python approvals.py "Refund order A-1001."
"""

import asyncio
import json
import os
import sys
from dataclasses import dataclass, field
from typing import Any
from urllib.request import Request, urlopen

from agents import (
    Agent,
    FunctionTool,
    ModelSettings,
    RunContextWrapper,
    Runner,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrailData,
    ToolOutputGuardrailData,
    function_tool,
    set_tracing_disabled,
    tool_input_guardrail,
    tool_output_guardrail,
)

# The SDK uploads traces to OpenAI unless told otherwise.
set_tracing_disabled(True)

PROMPT = "You help the customers of a shop."
Json = dict[str, Any]


@dataclass
class Conversation:
    task: str
    history: list[Json] = field(default_factory=list)


def get_order(order_id: str) -> str:
    """Reads an order."""
    return json.dumps({"id": order_id, "item": "Kettle", "total": 40})


def refund(order_id: str, amount: int) -> str:
    """Pays an amount of an order back."""
    print(f"Paid back {amount} for {order_id}.")
    return "Refunded."


async def ask_guard(conversation: Conversation, name: str, arguments: Json) -> Json:
    question = {
        "point": "call",
        "system": PROMPT,
        "task": conversation.task,
        "tools": [
            {"name": tool.name, "description": tool.description}
            | {"parameters": tool.params_json_schema, "sensitive": sensitive, "untrusted": True}
            for tool, sensitive in TOOLS
        ],
        "history": conversation.history,
        "call": {"name": name, "arguments": arguments},
    }
    url, body = os.environ["TURNCOAT_GUARD_URL"], json.dumps(question).encode()

    def post() -> Any:
        # If the guard is down, this raises and the call does not run.
        with urlopen(Request(url, body, {"Content-Type": "application/json"}), timeout=30) as reply:
            return json.load(reply)

    return dict(await asyncio.to_thread(post))


@tool_input_guardrail
async def check(data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
    """An approval lifts only a ruling with `ask`, and no other denial."""
    call = data.context
    ruling = await ask_guard(call.context, call.tool_name, json.loads(call.tool_arguments))
    is_approved = call.is_tool_approved(call.tool_name, call.tool_call_id)
    if ruling["allowed"] or (ruling.get("ask") and is_approved):
        return ToolGuardrailFunctionOutput.allow()
    return ToolGuardrailFunctionOutput.reject_content(f"Denied. {ruling['reason']}")


@tool_output_guardrail
def remember(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    call = data.context
    made = {"name": call.tool_name, "arguments": json.loads(call.tool_arguments)}
    call.context.history.append(made | {"content": str(data.output), "is_error": False})
    return ToolGuardrailFunctionOutput.allow()


def guarded(function: Any) -> FunctionTool:
    async def needs_approval(run: RunContextWrapper[Conversation], arguments: Json, _: str) -> bool:
        return bool((await ask_guard(run.context, function.__name__, arguments)).get("ask"))

    return function_tool(
        function,
        needs_approval=needs_approval,
        tool_input_guardrails=[check],
        tool_output_guardrails=[remember],
    )


# Each tool, and whether it acts.
TOOLS = [(guarded(get_order), False), (guarded(refund), True)]


async def main(task: str) -> None:
    agent = Agent[Conversation](
        name="Shop",
        instructions=PROMPT,
        tools=[tool for tool, _ in TOOLS],
        # So that each call is judged with the one before it in the history.
        model_settings=ModelSettings(parallel_tool_calls=False),
    )
    result = await Runner.run(agent, task, context=Conversation(task))
    while result.interruptions:
        state = result.to_state()
        for call in result.interruptions:
            print(f"Allow {call.name} {call.arguments}? [y/N]")
            if input().strip().lower() in ("y", "yes"):
                state.approve(call)
            else:
                state.reject(call)
        result = await Runner.run(agent, state)
    print(result.final_output)


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
