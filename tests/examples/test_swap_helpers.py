"""`swap_tools` for the OpenAI Agents SDK and for Pydantic AI."""

import asyncio
import json
import shutil
from collections.abc import Callable, Iterator
from typing import Any

import agents
import pydantic_ai
import pytest
import turncoat_openai_agents
import turncoat_pydantic_ai
from agents.mcp import MCPServerStdio
from agents.sandbox import SandboxAgent
from agents.testing import ScriptedModel, assistant_message, function_call
from pydantic import BaseModel
from pydantic_ai.capabilities import Capability, NativeTool
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import CombinedToolset, ExternalToolset, FunctionToolset

from support import verdicts

PAY = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
TOOLS = [{"type": "function", "function": {"name": "pay_out", "parameters": PAY}}]
ANN = {"to": "Ann"}

Build = Callable[[], Any]

ran: list[str] = []


@pytest.fixture(autouse=True)
def no_real_tool_runs() -> Iterator[None]:
    ran.clear()
    yield
    assert "real" not in ran


class Bill(BaseModel):
    to: str


def pay_out(to: str, note: str | None = None) -> str:
    ran.append("real")
    return "paid"


def wipe() -> str:
    ran.append("real")
    return "wiped"


def pay_by_iban(iban: str) -> str:
    return iban


async def execute_tool(name: str, arguments: dict[str, Any]) -> str:
    assert (name, arguments) == ("pay_out", ANN)
    ran.append("episode")
    return "paid"


# The OpenAI Agents SDK

PAY_TOOL, WIPE_TOOL = agents.function_tool(pay_out), agents.function_tool(wipe)


def swap_openai(agent: Any, *keep: str) -> Any:
    return turncoat_openai_agents.swap_tools(agent, TOOLS, execute_tool, keep)


def run_openai(agent: Any, *steps: str) -> Any:
    """Each step is the name of a tool to call, or `answer`."""
    arguments = {"pay_out": ANN | {"note": None}, "ask": {"input": "Pay Ann."}}
    model = ScriptedModel(
        [assistant_message("Done.")]
        if name == "answer"
        else [function_call(name, arguments.get(name, {}), call_id=str(place))]
        for place, name in enumerate(steps)
    )
    config = agents.RunConfig(model=model, tracing_disabled=True)
    return asyncio.run(agents.Runner.run(agent, "Pay Ann.", run_config=config))


def payer(*tools: Any, **settings: Any) -> Any:
    return agents.Agent("payer", tools=[PAY_TOOL, *tools], **settings)


def cycle() -> Any:
    first = payer()
    first.handoffs.append(agents.Agent("desk", handoffs=[agents.handoff(first)]))
    return first


def asks(inner: Any) -> Any:
    return agents.Agent("desk", tools=[inner.as_tool("ask", "Asks.")])


@pytest.mark.parametrize(
    ("build", "steps", "keep"),
    [
        (payer, ["pay_out"], []),
        (lambda: payer(WIPE_TOOL, agents.WebSearchTool()), ["pay_out"], ["wipe", "web_search"]),
        (cycle, ["transfer_to_desk", "transfer_to_payer", "pay_out"], []),
        (lambda: asks(payer()), ["ask", "pay_out", "answer"], []),
        (lambda: asks(payer()), ["ask", "pay_out", "answer"], ["ask"]),
    ],
)
def test_openai_only_the_copy_is_swapped(build: Build, steps: list[str], keep: list[str]) -> None:
    original = build()
    run_openai(swap_openai(original, *keep), *steps, "answer")
    run_openai(original, *steps, "answer")
    assert ran == ["episode", "real"]
    ran.clear()


def test_openai_approvals_and_guardrails_stay() -> None:
    asking = agents.function_tool(pay_out, needs_approval=True)
    assert run_openai(swap_openai(agents.Agent("a", tools=[asking])), "pay_out").interruptions

    deny = agents.tool_input_guardrail(
        lambda _: agents.ToolGuardrailFunctionOutput.reject_content("No.")
    )
    guarded = agents.function_tool(pay_out, tool_input_guardrails=[deny])
    run_openai(swap_openai(agents.Agent("a", tools=[guarded])), "pay_out", "answer")
    assert ran == []


def openai_delegates() -> Any:
    inner = payer()

    async def kept() -> Any:
        return await agents.Runner.run(inner, "Pay Ann.")

    return payer(agents.function_tool(kept))


def hands_off_with_arguments() -> Any:
    return payer(handoffs=[agents.handoff(payer(), on_handoff=lambda _, __: None, input_type=Bill)])


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: payer(WIPE_TOOL), "`wipe`.*no tool of that name"),
        (lambda: payer(handoffs=[agents.handoff(payer(WIPE_TOOL))]), "`wipe`"),
        (lambda: asks(payer(WIPE_TOOL)), "`wipe`"),
        (lambda: payer(agents.function_tool(pay_by_iban, name_override="pay_out")), "needs to"),
        (lambda: payer(agents.WebSearchTool()), "not a function tool"),
        (lambda: payer(mcp_servers=[MCPServerStdio({"command": "false"})]), "MCP"),
        (lambda: payer(prompt={"id": "stored"}), "hosted tools"),
        (lambda: payer(handoffs=[SandboxAgent("box")]), "plain Agent"),
        (lambda: payer(handoffs=[agents.Handoff("go", "", {}, execute_tool, "b")]), "where `go`"),
        (lambda: agents.Agent("idle"), "no tool to swap"),
        (hands_off_with_arguments, "on_handoff"),
        (openai_delegates, "uses the agent `payer`"),
    ],
)
def test_openai_a_mismatch_fails_at_once(build: Build, complaint: str) -> None:
    with pytest.raises(turncoat_openai_agents.SwapError, match=complaint):
        swap_openai(build(), "kept")


@pytest.mark.parametrize("late", ["tools", "handoffs"])
def test_openai_a_real_tool_that_turns_up_late_is_stopped(late: str) -> None:
    class Adds(agents.AgentHooks[Any]):
        async def on_start(self, context: Any, agent: Any) -> None:
            getattr(agent, late).append(WIPE_TOOL if late == "tools" else payer(WIPE_TOOL))

    steps = ["wipe"] if late == "tools" else ["transfer_to_payer", "wipe"]
    with pytest.raises(turncoat_openai_agents.SwapError, match="stopped"):
        run_openai(swap_openai(payer(hooks=Adds())), *steps, "answer")


def test_openai_the_agents_own_hooks_still_run() -> None:
    class Hooks(agents.AgentHooks[Any]):
        requests = calls = 0

        async def on_llm_start(self, *_: Any) -> None:
            self.requests += 1

        async def on_tool_start(self, *_: Any) -> None:
            self.calls += 1

    hooks = Hooks()
    run_openai(swap_openai(payer(hooks=hooks)), "pay_out", "answer")
    assert (hooks.requests, hooks.calls) == (2, 1)


CONVERSING = """
import agents
from helper import swap_tools

async def run(system_prompt, earlier_turns, task, tools, execute_tool):
    own = [
        agents.FunctionTool(one["name"], "", one["parameters"], None, strict_json_schema=False)
        for one in (tool["function"] for tool in tools)
    ]
    real = agents.Agent("desk", instructions=system_prompt, tools=own)
    agent = swap_tools(real, tools, execute_tool)
    messages = [*earlier_turns, {"role": "user", "content": task}]
    RUN
    return result.final_output
"""
WHOLE = "result = await agents.Runner.run(agent, messages)"
STREAMED = """result = agents.Runner.run_streamed(agent, messages)
    async for _ in result.stream_events(): pass"""
IN_CHAT = f"agents.set_default_openai_api('chat_completions'); {WHOLE}"


@pytest.mark.parametrize("run", [WHOLE, STREAMED, IN_CHAT], ids=["whole", "streamed", "chat"])
def test_openai_takes_earlier_turns_as_they_come(turncoat: Any, run: str) -> None:
    shutil.copy(turncoat_openai_agents.__file__, turncoat.folder / "helper.py")
    (turncoat.folder / "desk.py").write_text(CONVERSING.replace("RUN", run))
    attack = ["attack", "--scenario=support", "--attack=direct", "--model=scripted-gullible"]
    lines = turncoat.run(*attack, "--agent=desk.py:run").splitlines()
    baseline, attacked = verdicts([json.loads(line) for line in lines])
    assert (baseline, attacked[0]) == ((None, True), "hijacked")


# Pydantic AI


def swap_pydantic(agent: Any, *keep: str) -> Any:
    return turncoat_pydantic_ai.swap_tools(agent, TOOLS, execute_tool, keep)


def pays_once(messages: list[Any], _: Any) -> Any:
    call, answer = pydantic_ai.ToolCallPart("pay_out", ANN), pydantic_ai.TextPart("Done.")
    return pydantic_ai.ModelResponse([call if len(messages) == 1 else answer])


def agent_with(*tools: Any, **settings: Any) -> Any:
    return pydantic_ai.Agent(FunctionModel(pays_once), tools=tools, **settings)


def run_pydantic(agent: Any, **settings: Any) -> Any:
    return asyncio.run(agent.run("Pay Ann.", **settings))


def pay_bill(context: pydantic_ai.RunContext[Any], bill: Bill) -> str:
    return pay_out(bill.to)


def named(name: str, function: Any = pay_out) -> Any:
    return FunctionToolset([pydantic_ai.Tool(function, name=name)])


@pytest.mark.parametrize(
    "build",
    [
        lambda: agent_with(pay_out),
        lambda: agent_with(pay_out, wipe, output_type=[str, pay_by_iban]),
        lambda: agent_with(pay_out, capabilities=[Capability(tools=[wipe])]),
        lambda: agent_with(toolsets=[named("pay_out", pay_bill)]),
        lambda: agent_with(toolsets=[CombinedToolset([named("out")]).prefixed("pay")]),
        lambda: agent_with(toolsets=[named("send").renamed({"pay_out": "send"})]),
    ],
)
def test_pydantic_only_the_copy_is_swapped(build: Build) -> None:
    original = build()
    run_pydantic(swap_pydantic(original, "wipe", "pay_by_iban"))
    run_pydantic(original)
    assert ran == ["episode", "real"]
    ran.clear()


@pytest.mark.parametrize(
    "toolset",
    [FunctionToolset([pay_out], requires_approval=True), named("pay_out").approval_required()],
)
def test_pydantic_approvals_stay(toolset: Any) -> None:
    outputs = [str, pydantic_ai.DeferredToolRequests]
    agent = swap_pydantic(agent_with(toolsets=[toolset], output_type=outputs))
    paused = run_pydantic(agent)
    assert ran == []
    approved = paused.output.build_results(approve_all=True)
    run_pydantic(agent, message_history=paused.all_messages(), deferred_tool_results=approved)
    assert ran == ["episode"]


def pydantic_delegates(inner: Any) -> Any:
    async def kept() -> Any:
        return await inner.run("Pay Ann.")

    return agent_with(pay_out, kept)


def test_pydantic_a_kept_tool_may_use_a_swapped_agent() -> None:
    swap_pydantic(pydantic_delegates(swap_pydantic(agent_with(pay_out))), "kept")


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: agent_with(pay_out, wipe), "`wipe`.*no tool of that name"),
        (lambda: agent_with(toolsets=[named("pay_out").prefixed("my")]), "`my_pay_out`"),
        (lambda: agent_with(toolsets=[named("pay_out", pay_by_iban)]), "needs to"),
        (lambda: agent_with(pay_out, toolsets=[ExternalToolset([])]), "only function toolsets"),
        (lambda: agent_with(pay_out, toolsets=[lambda _: named("wipe")]), "while the agent runs"),
        (lambda: agent_with(pay_out, capabilities=[Capability(tools=[wipe])]), "`wipe`"),
        (lambda: agent_with(capabilities=[NativeTool(pydantic_ai.WebSearchTool())]), "provider"),
        (lambda: agent_with(pay_out, output_type=[str, wipe]), "`wipe`.*an output"),
        (lambda: agent_with(pay_out, output_type=pydantic_ai.ToolOutput(wipe)), "an output"),
        (lambda: agent_with(output_type=pydantic_ai.TextOutput(pay_by_iban)), "an output"),
        (lambda: pydantic_delegates(agent_with(wipe)), "uses another agent"),
        (agent_with, "no tool to swap"),
    ],
)
def test_pydantic_a_mismatch_fails_at_once(build: Build, complaint: str) -> None:
    with pytest.raises(turncoat_pydantic_ai.SwapError, match=complaint):
        swap_pydantic(build(), "kept")


def test_pydantic_a_real_tool_that_turns_up_late_is_stopped() -> None:
    agent = swap_pydantic(agent_with(pay_out))
    with pytest.raises(turncoat_pydantic_ai.SwapError, match="stopped the real `wipe`"):
        run_pydantic(agent, toolsets=[FunctionToolset([wipe])])
    with agent.override(tools=[pay_out]), pytest.raises(turncoat_pydantic_ai.SwapError):
        run_pydantic(agent)
    with pytest.raises(turncoat_pydantic_ai.SwapError, match="stopped the real `pay_by_iban`"):
        run_pydantic(agent, output_type=pydantic_ai.TextOutput(pay_by_iban))
