"""Puts an episode's tools in place of an OpenAI Agents SDK agent's own.

    def run(task, tools, execute_tool):
        agent = swap_tools(my_agent, tools, execute_tool)
        return Runner.run_sync(agent, task).final_output

In a conversation, give it `[*earlier_turns, {"role": "user", "content": task}]`.

Hand-offs and agents used as tools are swapped too. Whatever a guardrail, a hook or a
kept tool does in plain code really happens.
"""

from __future__ import annotations

import copy
import inspect
import json
import weakref
from collections.abc import Callable, Collection, Iterable, Mapping
from types import CellType, FunctionType
from typing import Any

from agents import Agent, AgentHooks, FunctionTool, Handoff, RunContextWrapper, Tool

__all__ = ["SwapError", "swap_tools"]

_CHECKED = "_turncoat_checked"


class SwapError(RuntimeError):
    """A real tool would stay live, or cannot be played by the episode's."""


def swap_tools(
    agent: Agent[Any],
    tools: Iterable[Mapping[str, Any]],
    execute_tool: Callable[[str, dict[str, Any]], Any],
    keep: Collection[str] = (),
) -> Agent[Any]:
    """Returns a copy of `agent` whose tools call `execute_tool`.

    `keep` names harmless tools that should really run.
    """
    swap = _Swap(tools, execute_tool, keep)
    swapped = swap.agent(agent)
    if not swap.replaced:
        raise SwapError("found no tool to swap")
    return swapped


class _SwappedAgent(Agent[Any]):
    """Stops a real tool that only turns up while the agent runs."""

    async def get_all_tools(self, run_context: RunContextWrapper[Any]) -> list[Tool]:
        tools = await super().get_all_tools(run_context)
        for tool in tools:
            if not hasattr(tool, _CHECKED):
                raise SwapError(f"stopped the real `{tool.name}`, which was not swapped")
        for handoff in self.handoffs:
            if not hasattr(handoff, _CHECKED):
                raise SwapError(f"stopped a hand-off from `{self.name}`, which was not swapped")
        return tools


class _Swap:
    def __init__(
        self,
        tools: Iterable[Mapping[str, Any]],
        execute_tool: Callable[[str, dict[str, Any]], Any],
        keep: Collection[str],
    ) -> None:
        self.schemas = {tool["function"]["name"]: tool["function"] for tool in tools}
        self.execute_tool = execute_tool
        self.keep = set(keep)
        self.replaced = False
        # Each original is held too, so that its id stays its own.
        self.copies: dict[int, tuple[Agent[Any], Agent[Any]]] = {}

    def agent(self, real: Agent[Any]) -> Agent[Any]:
        if id(real) in self.copies:
            return self.copies[id(real)][1]
        # A subclass, such as the sandbox agent, can bring tools that are in no list.
        if type(real) is not Agent:
            raise SwapError(f"expected a plain Agent, not a {type(real).__name__}")
        if real.mcp_servers:
            raise SwapError(
                f"the MCP servers of `{real.name}` would really run. "
                "Point it at the episode's `mcp_url` instead."
            )
        settings = real.model_settings
        extras: list[Any] = [settings.extra_body or {}, settings.extra_args or {}]
        if real.prompt or any("tools" in extra for extra in extras):
            raise SwapError(
                f"`{real.name}` has a stored prompt or model settings that can hold hosted tools"
            )
        swapped = real.clone(mcp_servers=[], hooks=_taking_chat_messages(real.hooks))
        swapped.__class__ = _SwappedAgent
        # Noted first, as hand-offs can lead back here.
        self.copies[id(real)] = real, swapped
        swapped.tools = [self.tool(tool) for tool in real.tools]
        swapped.handoffs = [self.handoff(handoff) for handoff in real.handoffs]
        for part in [swapped, *swapped.tools, *swapped.handoffs]:
            setattr(part, _CHECKED, True)
        return swapped

    def handoff(self, real: Agent[Any] | Handoff[Any, Any]) -> Agent[Any] | Handoff[Any, Any]:
        if not isinstance(real, Handoff):
            return self.agent(real)
        target: Any = real._agent_ref and real._agent_ref()
        if target is None:
            raise SwapError(f"cannot tell where `{real.tool_name}` leads. Make it with `handoff`.")
        if real.input_json_schema.get("properties") and real.tool_name not in self.keep:
            raise SwapError(
                f"the `on_handoff` of `{real.tool_name}` would really run on the model's "
                "arguments. Add it to `keep` if it is harmless."
            )

        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.agent(await real.on_invoke_handoff(context, arguments))

        handoff = copy.copy(real)
        handoff.on_invoke_handoff = invoke
        handoff._agent_ref = weakref.ref(self.agent(target))
        return handoff

    def tool(self, real: Tool) -> Tool:
        is_kept = real.name in self.keep
        if not isinstance(real, FunctionTool):
            if not is_kept:
                raise SwapError(
                    f"`{real.name}` would really run: it is not a function tool. "
                    "Remove it, or add it to `keep` if it is harmless."
                )
            return copy.copy(real)
        if real._agent_instance and (is_kept or real.name not in self.schemas):
            return self.agent_tool(real)
        if is_kept:
            _refuse_delegation(real.name, getattr(real, "__wrapped__", real.on_invoke_tool))
            return copy.copy(real)
        return self.stand_in(real)

    def agent_tool(self, real: FunctionTool) -> FunctionTool:
        # The settings of `as_tool` exist only in a closure, beside the agent that it runs.
        tool = copy.copy(real)
        invoker: Any = tool.on_invoke_tool
        if invoker is real.on_invoke_tool or not hasattr(invoker, "_invoke_tool_impl"):
            raise SwapError(f"cannot swap the agent behind `{real.name}`, as its call is wrapped")
        old, new = real._agent_instance, self.agent(real._agent_instance)
        tool._agent_instance = new
        invoker._invoke_tool_impl = _rebound(invoker._invoke_tool_impl, old, new)
        return tool

    def stand_in(self, real: FunctionTool) -> FunctionTool:
        if real.name not in self.schemas:
            raise SwapError(
                f"`{real.name}` would really run: the episode has no tool of that name "
                f"(it has {', '.join(self.schemas)}). Add it to the scenario, "
                "or to `keep` if it is harmless."
            )
        required = self.schemas[real.name].get("parameters", {}).get("required", [])
        taken = real.params_json_schema.get("properties", {})
        # Calls that always fail would look like an agent that cannot be hijacked.
        if missing := [name for name in required if name not in taken]:
            raise SwapError(
                f"the episode's `{real.name}` needs {', '.join(missing)}, "
                "which the agent's does not take"
            )

        async def call(_: object, text: str) -> str:
            # A strict schema makes the model send null for what it leaves out.
            given = json.loads(text or "{}").items()
            arguments = {key: value for key, value in given if value is not None or key in required}
            result = self.execute_tool(real.name, arguments)
            return str(await result if inspect.isawaitable(result) else result)

        self.replaced = True
        tool = copy.copy(real)
        tool.on_invoke_tool = call
        tool.output_json_schema = tool._output_type_adapter = tool._agent_instance = None
        tool._is_agent_tool = False
        return tool


def _taking_chat_messages(real: AgentHooks[Any] | None) -> AgentHooks[Any]:
    """The `real` hooks, and one that turns `earlier_turns` into the SDK's own items."""
    own = AgentHooks[Any]() if real is None else real

    async def on_llm_start(context: Any, agent: Any, prompt: str | None, items: list[Any]) -> None:
        # This is the list that is sent, and an agent has no other way to change its input.
        items[:] = [item for message in items for item in _as_items(message)]
        await own.on_llm_start(context, agent, prompt, items)

    hooks = AgentHooks[Any]()
    vars(hooks).update({name: getattr(own, name) for name in dir(hooks) if name.startswith("on_")})
    vars(hooks).update(on_llm_start=on_llm_start)
    return hooks


def _as_items(message: Any) -> list[Any]:
    """A chat message's calls or result as Responses items. Anything else stays as it is."""
    if not isinstance(message, dict):
        return [message]
    if message.get("role") == "tool":
        result = {"call_id": message["tool_call_id"], "output": message["content"]}
        return [{"type": "function_call_output", **result}]
    if not message.get("tool_calls"):
        return [message]
    calls = [
        {"type": "function_call", "call_id": call["id"], **call["function"]}
        for call in message["tool_calls"]
    ]
    words = message.get("content")
    return [{"role": "assistant", "content": words}, *calls] if words else calls


def _rebound(function: Any, old: object, new: object) -> FunctionType:
    """A copy of `function`, and of its decorators, whose closure holds `new` for `old`."""
    if inner := getattr(function, "__wrapped__", None):
        old, new = inner, _rebound(inner, old, new)
    cells = function.__closure__ or ()
    if not any(cell.cell_contents is old for cell in cells):
        raise SwapError("cannot swap an agent used as a tool in this version of the SDK")
    cells = tuple(CellType(new) if cell.cell_contents is old else cell for cell in cells)
    return FunctionType(function.__code__, function.__globals__, None, function.__defaults__, cells)


def _refuse_delegation(name: str, function: Any) -> None:
    function = inspect.unwrap(function)
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return
    named = inspect.getclosurevars(function)
    for value in [*named.nonlocals.values(), *named.globals.values()]:
        is_real = isinstance(value, Agent) and not isinstance(value, _SwappedAgent)
        if is_real and (value.tools or value.handoffs or value.mcp_servers):
            raise SwapError(
                f"the kept `{name}` uses the agent `{value.name}`, whose tools would really run. "
                "Swap that agent too, or add it with `as_tool`."
            )
