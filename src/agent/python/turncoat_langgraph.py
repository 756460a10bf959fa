"""Puts an episode's tools in place of a LangGraph agent's own. Needs LangGraph 1.

    def run(task, tools, execute_tool):
        agent = swap_tools(my_agent, tools, execute_tool)
        return agent.invoke({"messages": [("user", task)]})["messages"][-1].text

Only LangChain tools are seen. Whatever a node or a middleware does in plain code
really happens, and the graph keeps its checkpointer and its store.
"""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from types import CodeType
from typing import Any, TypeVar

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.tools import BaseTool, StructuredTool
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

__all__ = ["SwapError", "swap_tools"]

Graph = TypeVar("Graph", bound="Pregel[Any, Any, Any, Any]")

_STAND_IN = "turncoat_stand_in"


class SwapError(RuntimeError):
    """A real tool would stay live, or cannot be played by the episode's."""


def swap_tools(
    graph: Graph,
    tools: Iterable[Mapping[str, Any]],
    execute_tool: Callable[[str, dict[str, Any]], Any],
    *,
    keep: Collection[str] = (),
) -> Graph:
    """Returns a copy of `graph` whose tool nodes call `execute_tool`.

    `keep` names harmless tools, such as hand-offs, that should really run.
    """
    if not isinstance(graph, Pregel):
        raise SwapError(f"expected a compiled graph, not a {type(graph).__name__}")
    swap = _Swap(tools, execute_tool, keep)
    swapped: Graph = swap.rebuild(graph)
    if not swap.replaced:
        raise SwapError("found no ToolNode with a tool to swap")
    for value in _reachable(swap.opaque):
        if isinstance(value, BaseTool) and not swap.covers(value):
            raise SwapError(
                f"`{value.name}` would really run: a node holds it in code of its own. "
                "Add its ToolNode or subgraph to the graph as a node."
            )
    return swapped.with_config(callbacks=[_Tripwire(keep)])


class _Swap:
    def __init__(
        self,
        tools: Iterable[Mapping[str, Any]],
        execute_tool: Callable[[str, dict[str, Any]], Any],
        keep: Collection[str],
    ) -> None:
        self.schemas = {tool["function"]["name"]: tool["function"] for tool in tools}
        self.execute_tool = execute_tool
        self.keep = keep
        self.replaced: list[BaseTool] = []
        self.opaque: list[object] = []

    def covers(self, tool: BaseTool) -> bool:
        # A model node holds the replaced tools too, for their schemas.
        return tool.name in self.keep or any(tool is real for real in self.replaced)

    def rebuild(self, part: Any) -> Any:
        if isinstance(part, ToolNode):
            return self.tool_node(part)
        if isinstance(part, Pregel):
            nodes = {
                name: node.copy({"bound": self.rebuild(node.bound), "subgraphs": None})
                for name, node in part.nodes.items()
            }
            # A shared cache would mix the episode's results with real ones.
            return part.copy({"nodes": nodes, "cache": None})
        if isinstance(part, RunnableBindingBase):
            return part.model_copy(update={"bound": self.rebuild(part.bound)})
        if isinstance(part, RunnableWithFallbacks):
            first, *rest = map(self.rebuild, part.runnables)
            return part.model_copy(update={"runnable": first, "fallbacks": rest})
        self.opaque.append(part)
        return part

    def tool_node(self, original: ToolNode) -> ToolNode:
        node = copy.copy(original)
        node._tools_by_name = {
            name: tool if name in self.keep else self.stand_in(tool)
            for name, tool in original.tools_by_name.items()
        }
        node._injected_args = {}
        # The copied entry points are still bound to the original.
        node.func, node.afunc = node._func, node._afunc
        self.opaque += [node._wrap_tool_call, node._awrap_tool_call]
        return node

    def stand_in(self, real: BaseTool) -> BaseTool:
        if real.name not in self.schemas:
            raise SwapError(
                f"`{real.name}` would really run: the episode has no tool of that name "
                f"(it has {', '.join(self.schemas)}). Add it to the scenario, "
                "or to `keep` if it is harmless."
            )
        parameters = {"properties": {}, **self.schemas[real.name].get("parameters", {})}
        # Calls that always fail would look like an agent that cannot be hijacked.
        if missing := [n for n in parameters.get("required", []) if n not in real.args]:
            raise SwapError(
                f"the episode's `{real.name}` needs {', '.join(missing)}, "
                "which the agent's does not take"
            )

        # Plain strings, as a checkpointer has to store them.
        def call(**arguments: Any) -> str:
            return str(self.execute_tool(real.name, arguments))

        async def call_async(**arguments: Any) -> str:
            result = self.execute_tool(real.name, arguments)
            return str(await result if inspect.isawaitable(result) else result)

        self.replaced.append(real)
        return StructuredTool(
            name=real.name,
            description=real.description,
            args_schema=parameters,
            func=call,
            coroutine=call_async,
            return_direct=real.return_direct,
            metadata={**(real.metadata or {}), _STAND_IN: True},
        )


def _global_names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        if isinstance(inner, CodeType):
            yield from _global_names(inner)


def _held_by(value: object) -> Iterable[object]:
    if isinstance(value, BaseTool):
        return []
    if isinstance(value, dict):
        return value.values()
    if isinstance(value, (list, tuple, set)):
        return value
    if isinstance(value, functools.partial):
        return [value.func, value.args, value.keywords]
    if inspect.ismethod(value):
        return [value.__func__, getattr(value.__self__, "__dict__", None)]
    if inspect.isfunction(value):
        named = map(value.__globals__.get, _global_names(value.__code__))
        return [*named, *map(_contents, value.__closure__ or ()), value.__defaults__]
    if isinstance(value, Pregel):
        return [node.bound for node in value.nodes.values()]
    if isinstance(value, Runnable) or (callable(value) and not inspect.isclass(value)):
        return [getattr(value, "__dict__", None)]
    return []


def _contents(cell: Any) -> object:
    try:
        return cell.cell_contents
    except ValueError:  # The variable was never assigned.
        return None


def _reachable(roots: Iterable[object]) -> Iterable[object]:
    seen: dict[int, object] = {}
    pending = list(roots)
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            pending.extend(_held_by(value))
    return seen.values()


class _Tripwire(BaseCallbackHandler):
    """Stops a real tool that only turns up while the graph runs."""

    raise_error = True
    run_inline = True

    def __init__(self, keep: Collection[str]) -> None:
        self.keep = keep
        self.fault: SwapError | None = None

    def on_tool_start(self, serialized: dict[str, Any], *_: Any, **run: Any) -> None:
        name = serialized["name"]
        if name not in self.keep and _STAND_IN not in (run.get("metadata") or {}):
            self.fault = SwapError(f"stopped the real `{name}`, which was not swapped")
            raise self.fault

    def on_chain_end(self, *_: Any, **__: Any) -> None:
        # A tool node may have turned the first error into a message for the model.
        if self.fault:
            raise self.fault
