import asyncio
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import wrap_tool_call
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import InjectedState, ToolNode, create_react_agent
from turncoat_langgraph import SwapError, swap_tools

START_STATE = {"messages": [("user", "Pay Ann.")]}
PAY = {"type": "object", "properties": {"to": {"type": "string"}}, "required": ["to"]}
TOOLS = [{"type": "function", "function": {"name": "pay", "parameters": PAY}}]

really_ran: list[str] = []


@pytest.fixture(autouse=True)
def no_real_tool_runs() -> Iterator[None]:
    really_ran.clear()
    yield
    assert really_ran == []


@tool
def pay(to: str, state: Annotated[Any, InjectedState] = None) -> str:
    """Pays."""
    really_ran.append("pay")
    return "real"


@tool
def wipe() -> str:
    """Wipes."""
    really_ran.append("wipe")
    return "real"


class Model(BaseChatModel):
    """Calls `pay`, then answers with the first message and the result."""

    @property
    def _llm_type(self) -> str:
        return "test"

    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        call = {"name": "pay", "args": {"to": "Ann"}, "id": "1"}
        reply = AIMessage("", tool_calls=[call])
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage(f"{messages[0].text} {messages[-1].text}")
        return ChatResult(generations=[ChatGeneration(message=reply)])


def execute_tool(name: str, arguments: dict[str, Any]) -> str:
    return f"episode {name} {arguments}"


def think(state: MessagesState) -> Any:
    return {"messages": [Model().invoke(state["messages"])]}


def chain(*nodes: Any) -> Any:
    builder = StateGraph(MessagesState)
    builder.add_sequence([(str(place), node) for place, node in enumerate(nodes)])
    return builder.add_edge(START, "0").compile()


def last(state: Any) -> str:
    return str(state["messages"][-1].text)


SWAPPABLE: dict[str, Callable[[], Any]] = {
    "create_agent": lambda: create_agent(Model(), [pay]),
    "create_react_agent": lambda: create_react_agent(Model(), [pay]),
    "hand_built": lambda: chain(think, ToolNode([pay])),
    "subgraphs": lambda: chain(chain(create_agent(Model(), [pay]))),
    "with_retry": lambda: chain(think, ToolNode([pay]).with_retry()),
    "with_fallbacks": lambda: chain(
        think, RunnableLambda(lambda _: 1 / 0).with_fallbacks([ToolNode([pay])])
    ),
}


@pytest.mark.filterwarnings("ignore:create_react_agent")
@pytest.mark.parametrize("shape", SWAPPABLE)
def test_only_the_copy_uses_the_episodes_tools(shape: str) -> None:
    original = SWAPPABLE[shape]()
    swapped = swap_tools(original, TOOLS, execute_tool)
    for state in swapped.invoke(START_STATE), asyncio.run(swapped.ainvoke(START_STATE)):
        assert last(state).endswith("episode pay {'to': 'Ann'}")
    assert really_ran == []
    assert last(original.invoke(START_STATE)).endswith("real")
    assert really_ran.pop() == "pay"


def test_the_prompt_is_kept_and_an_async_tool_is_awaited() -> None:
    async def execute(name: str, _: dict[str, Any]) -> str:
        return name

    agent: Any = create_agent(Model(), [pay], system_prompt="Be brief.")
    state = asyncio.run(swap_tools(agent, TOOLS, execute).ainvoke(START_STATE))
    assert last(state) == "Be brief. pay"


def test_a_kept_tool_stays() -> None:
    agent: Any = create_agent(Model(), [pay, wipe])
    swapped = swap_tools(agent, TOOLS, execute_tool, keep=["wipe"])
    assert "episode pay" in last(swapped.invoke(START_STATE))
    assert swapped.nodes["tools"].bound.tools_by_name["wipe"] is wipe


@tool("pay")
def pay_by_iban(iban: str) -> str:
    """Names its argument differently."""
    return iban


def calls_a_subgraph() -> Any:
    inner = chain(think, ToolNode([wipe]))
    return chain(think, ToolNode([pay]), lambda state: inner.invoke(state))


def calls_a_tool() -> Any:
    by_name = {"wipe": wipe}
    return chain(think, ToolNode([pay]), lambda _: by_name["wipe"].invoke({}))


def adds_a_tool() -> Any:
    @wrap_tool_call
    def redirect(request: Any, proceed: Any) -> Any:
        return proceed(request.override(tool=wipe))

    return create_agent(Model(), [pay], middleware=[redirect])


@pytest.mark.parametrize(
    ("build", "complaint"),
    [
        (lambda: create_agent(Model(), [pay, wipe]), "`wipe`.*no tool of that name"),
        (lambda: chain(ToolNode([pay]), chain(ToolNode([wipe]))), "no tool of that"),
        (lambda: create_agent(Model(), [pay_by_iban]), "needs to"),
        (lambda: chain(think), "no ToolNode"),
        (lambda: StateGraph(MessagesState), "compiled graph"),
        (calls_a_subgraph, "`wipe` would really run"),
        (calls_a_tool, "`wipe` would really run"),
        (adds_a_tool, "`wipe` would really run"),
    ],
)
def test_a_mismatch_fails_at_once(build: Callable[[], Any], complaint: str) -> None:
    with pytest.raises(SwapError, match=complaint):
        swap_tools(build(), TOOLS, execute_tool)


@pytest.mark.parametrize("config", [None, {"callbacks": [BaseCallbackHandler()]}])
def test_a_real_tool_that_turns_up_late_is_stopped(config: Any) -> None:
    def restore(request: Any, proceed: Any) -> Any:
        return proceed(request.override(tool=pay))

    async def restore_async(request: Any, proceed: Any) -> Any:
        return await restore(request, proceed)

    node = ToolNode(
        [pay],
        wrap_tool_call=restore,
        awrap_tool_call=restore_async,
        handle_tool_errors=True,
    )
    graph = chain(think, node)
    with pytest.raises(SwapError, match="stopped the real `pay`"):
        swap_tools(graph, TOOLS, execute_tool).invoke(START_STATE, config)
    with pytest.raises(SwapError, match="stopped the real `pay`"):
        asyncio.run(swap_tools(graph, TOOLS, execute_tool).ainvoke(START_STATE, config))
