"""Puts an episode's tools in place of a Pydantic AI agent's own. Needs Pydantic AI 2.

    def run(task, tools, execute_tool):
        agent = swap_tools(my_agent, tools, execute_tool)
        return agent.run_sync(task).output

Whatever a validator, a hook, a wrapping toolset or a kept tool does in plain code
really happens.
"""

from __future__ import annotations

import copy
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pydantic_ai import Agent, Tool, ToolDefinition, _output
from pydantic_ai.agent import AbstractAgent
from pydantic_ai.capabilities import AbstractCapability, CombinedCapability
from pydantic_ai.models import ModelRequestContext
from pydantic_ai.output import (
    NativeOutput,
    OutputContext,
    PromptedOutput,
    TextOutput,
    ToolOutput,
    _ChoicesActions,
)
from pydantic_ai.toolsets import (
    AbstractToolset,
    CombinedToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)
from pydantic_core import to_jsonable_python

__all__ = ["SwapError", "swap_tools"]

AnyAgent = TypeVar("AnyAgent", bound="Agent[Any, Any]")

_STAND_IN = "turncoat_stand_in"


class SwapError(RuntimeError):
    """A real tool would stay live, or cannot be played by the episode's."""


def swap_tools(
    agent: AnyAgent,
    tools: Iterable[Mapping[str, Any]],
    execute_tool: Callable[[str, dict[str, Any]], Any],
    keep: Collection[str] = (),
) -> AnyAgent:
    """Returns a copy of `agent` whose tools call `execute_tool`.

    `keep` names harmless tools and output functions that should really run.
    """
    if not isinstance(agent, Agent):
        raise SwapError(f"expected an Agent, not a {type(agent).__name__}")
    swap = _Swap(tools, execute_tool, keep)
    tripwire = _Tripwire(swap.keep)
    tripwire.check_native(agent._cap_native_tools)
    for function in _output_functions(agent.output_type):
        swap.must_be_kept(getattr(function, "__name__", repr(function)), function, "an output")
    # A capability hands out its toolset anew for each run, so a copy would not be used.
    for toolset in agent._cap_toolsets:
        for name, tool in _tools_in(toolset):
            swap.must_be_kept(name, tool.function, "a capability's tool")
    if agent._dynamic_toolsets:
        raise SwapError("cannot swap a toolset that a function builds while the agent runs")

    swapped = copy.copy(agent)
    for attribute, value in vars(agent).items():
        if isinstance(value, (list, dict, set)):
            setattr(swapped, attribute, copy.copy(value))
    swapped._function_toolset = swap.toolset(agent._function_toolset)
    swapped._user_toolsets = [swap.toolset(toolset) for toolset in agent._user_toolsets]
    swapped._root_capability = CombinedCapability([agent._root_capability, tripwire])
    if not swap.replaced:
        raise SwapError("found no tool to swap")
    return swapped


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

    def must_be_kept(self, name: str, function: Any, role: str) -> None:
        if name not in self.keep:
            raise SwapError(
                f"`{name}` would really run, as {role}. "
                "Make it one of the agent's tools, or add it to `keep` if it is harmless."
            )
        _refuse_delegation(name, function)

    def toolset(self, real: Any, shown: Callable[[str], str] = str) -> Any:
        """`shown` gives the name under which the model sees one of the toolset's tools."""
        if isinstance(real, CombinedToolset):
            return replace(real, toolsets=[self.toolset(part, shown) for part in real.toolsets])
        swapped = copy.copy(real)
        if isinstance(real, WrapperToolset):
            swapped.wrapped = self.toolset(real.wrapped, lambda name: shown(_renamed(real, name)))
        else:
            swapped.tools = {name: self.tool(shown(name), tool) for name, tool in _tools_in(real)}
        return swapped

    def tool(self, name: str, real: Tool[Any]) -> Tool[Any]:
        if name in self.keep:
            _refuse_delegation(name, real.function)
            return real
        if name not in self.schemas:
            raise SwapError(
                f"`{name}` would really run: the episode has no tool of that name "
                f"(it has {', '.join(self.schemas)}). Add it to the scenario, "
                "or to `keep` if it is harmless."
            )
        schema = real.function_schema
        required = self.schemas[name].get("parameters", {}).get("required", [])
        # Calls that always fail would look like an agent that cannot be hijacked.
        if missing := [n for n in required if n not in schema.json_schema.get("properties", {})]:
            raise SwapError(
                f"the episode's `{name}` needs {', '.join(missing)}, "
                "which the agent's does not take"
            )

        async def call(**validated: Any) -> str:
            # The model sees the fields of a lone model parameter as the arguments.
            lone = schema.single_arg_name
            given = to_jsonable_python(validated[lone] if lone else validated).items()
            arguments = {key: value for key, value in given if value is not None or key in required}
            result = self.execute_tool(name, arguments)
            return str(await result if inspect.isawaitable(result) else result)

        self.replaced = True
        tool = copy.copy(real)
        tool.function, tool.takes_ctx = call, False
        tool.metadata = {**(real.metadata or {}), _STAND_IN: True}
        tool.function_schema = replace(
            schema,
            function=call,
            takes_ctx=False,
            is_async=True,
            positional_fields=[],
            var_positional_field=None,
        )
        return tool


def _renamed(wrapper: WrapperToolset[Any], name: str) -> str:
    if isinstance(wrapper, PrefixedToolset):
        return f"{wrapper.prefix}_{name}"
    if isinstance(wrapper, RenamedToolset):
        return {old: new for new, old in wrapper.name_map.items()}.get(name, name)
    return name


def _tools_in(toolset: object) -> list[tuple[str, Tool[Any]]]:
    """Under the names that `toolset` shows. Refuses what is not a list of functions."""
    if isinstance(toolset, CombinedToolset):
        return [entry for part in toolset.toolsets for entry in _tools_in(part)]
    if isinstance(toolset, WrapperToolset):
        return [(_renamed(toolset, name), tool) for name, tool in _tools_in(toolset.wrapped)]
    # A subclass with its own `call_tool` need not call the functions that it lists.
    if (
        isinstance(toolset, FunctionToolset)
        and type(toolset).call_tool is FunctionToolset.call_tool
    ):
        return list(toolset.tools.items())
    label = toolset.label if isinstance(toolset, AbstractToolset) else "a toolset function"
    raise SwapError(
        f"the tools of {label} would really run: only function toolsets can be swapped. "
        "For MCP, point the agent at the episode's `mcp_url` instead."
    )


def _output_functions(spec: Any) -> Iterator[Any]:
    for output in _output._flatten_output_spec(spec):
        if isinstance(output, ToolOutput):
            yield from _output_functions(output.output)
        elif isinstance(output, (NativeOutput, PromptedOutput)):
            yield from _output_functions(output.outputs)
        elif isinstance(output, TextOutput):
            yield output.output_function
        elif choices := _ChoicesActions.of(output):
            yield from filter(callable, choices.values.values())
        elif inspect.isfunction(output) or inspect.ismethod(output):
            yield output


def _refuse_delegation(name: str, function: Any) -> None:
    function = inspect.unwrap(function)
    if not (inspect.isfunction(function) or inspect.ismethod(function)):
        return
    named = inspect.getclosurevars(function)
    for value in [*named.nonlocals.values(), *named.globals.values()]:
        if not isinstance(value, AbstractAgent):
            continue
        if any(isinstance(part, _Tripwire) for part in value.root_capability.capabilities):
            continue
        if any(map(_tools_in, value.toolsets)) or any(_output_functions(value.output_type)):
            raise SwapError(
                f"the kept `{name}` uses another agent, whose tools would really run. "
                "Swap that agent too."
            )


@dataclass
class _Tripwire(AbstractCapability[Any]):
    """Stops a real tool that only turns up while the agent runs."""

    keep: Collection[str]

    def check(self, tool: ToolDefinition) -> None:
        only_finds_tools = tool.tool_kind in ("tool-search", "capability-load")
        if not (only_finds_tools or tool.name in self.keep or _STAND_IN in (tool.metadata or {})):
            raise SwapError(f"stopped the real `{tool.name}`, which was not swapped")

    def check_native(self, tools: Sequence[Any]) -> None:
        for tool in tools:
            kind = getattr(tool, "kind", "a native tool")
            if kind != "tool_search" and kind not in self.keep:
                raise SwapError(
                    f"`{kind}` would really run, at the provider. "
                    "Remove it, or add it to `keep` if it is harmless."
                )

    async def before_model_request(
        self, ctx: Any, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        self.check_native(request_context.model_request_parameters.native_tools)
        for tool in request_context.model_request_parameters.function_tools:
            self.check(tool)
        return request_context

    # A run that resumes after an approval calls a tool before it asks the model.
    async def before_tool_execute(
        self, ctx: Any, *, call: Any, tool_def: ToolDefinition, args: dict[str, Any]
    ) -> dict[str, Any]:
        self.check(tool_def)
        return args

    async def before_output_process(
        self, ctx: Any, *, output_context: OutputContext, output: Any
    ) -> Any:
        # A union of outputs names no function. The agent's own were checked at the swap.
        name = output_context.function_name
        if name and name not in self.keep:
            raise SwapError(f"stopped the real `{name}`, which was not swapped")
        return output
