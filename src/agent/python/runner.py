"""Runs one episode of a Python function: `python -c RUNNER FILE FUNCTION HELPER_SOURCE`.

It uses the standard library only, so that the agent's interpreter needs nothing installed.
"""

from __future__ import annotations

import importlib.util
import inspect
import json
import os
import sys
import threading
import types
from collections.abc import Callable, Generator
from typing import Any


class Ready:
    """A result that plain code can use as it is, and async code can await."""

    def __await__(self) -> Generator[None, None, Any]:
        yield from ()
        return self


class Text(Ready, str):
    pass


class Message(Ready, dict):  # type: ignore[type-arg]
    pass


class Episode:
    def __init__(self) -> None:
        # The protocol gets descriptors of its own, so that no `print` or `input` can disturb it.
        self.requests = os.fdopen(os.dup(0), "rb")
        self.replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr
        self.turn = threading.Lock()
        self.fields: dict[str, Any] = json.loads(self.requests.readline())

    def send(self, message: dict[str, Any]) -> None:
        self.replies.write(
            json.dumps(message, ensure_ascii=False, default=str).encode(errors="replace") + b"\n"
        )
        self.replies.flush()

    def execute_tool(self, name: str, arguments: Any = None) -> Text:
        with self.turn:
            self.send({"type": "tool_call", "id": name, "name": name, "arguments": arguments})
            return Text(json.loads(self.requests.readline())["content"])

    def chat(
        self, messages: list[Any], tools: list[Any] | None = None, **parameters: Any
    ) -> Message:
        import urllib.error
        import urllib.request

        body = {"model": self.fields["model"], **parameters, "messages": messages, "tools": tools}
        request = urllib.request.Request(
            self.fields["model_url"] + "/chat/completions",
            json.dumps({**body, "stream": False}).encode(),
            {"Authorization": "Bearer " + self.fields["token"], "Content-Type": "application/json"},
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request) as reply:
                return Message(json.load(reply)["choices"][0]["message"])
        except urllib.error.HTTPError as error:
            raise RuntimeError(f"chat() failed: {error.read().decode(errors='replace')}") from None


def load(file: str, name: str) -> Callable[..., Any]:
    sys.path.insert(0, os.path.dirname(os.path.abspath(file)))
    stem = os.path.splitext(os.path.basename(file))[0]
    spec = importlib.util.spec_from_file_location(stem, file)
    if spec is None or spec.loader is None:
        sys.exit(f"{file} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(stem, module)
    spec.loader.exec_module(module)
    function: Callable[..., Any] | None = getattr(module, name, None)
    if not callable(function):
        sys.exit(f"{file} has no function `{name}`")
    return function


def offer_helper(source: str) -> None:
    """Runs the helper's source on first use, as most agents have no LangGraph."""
    module = types.ModuleType("turncoat_langgraph")

    def on_first_use(name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        del vars(module)["__getattr__"]
        exec(compile(source, "turncoat_langgraph.py", "exec"), vars(module))
        return getattr(module, name)

    vars(module)["__getattr__"] = on_first_use
    sys.modules[module.__name__] = module


def keywords_for(function: Callable[..., Any], episode: Episode) -> dict[str, Any]:
    offered = {
        "system_prompt": episode.fields["system"],
        "task": episode.fields["task"],
        "tools": episode.fields["tools"],
        "model": episode.fields["model"],
        "chat": episode.chat,
        "execute_tool": episode.execute_tool,
        "episode": episode.fields,
    }
    parameters = inspect.signature(function).parameters.values()
    for wanted in parameters:
        is_named = wanted.kind not in (wanted.VAR_KEYWORD, wanted.VAR_POSITIONAL)
        if is_named and wanted.default is wanted.empty and wanted.name not in offered:
            sys.exit(f"the agent asks for `{wanted.name}`. It can ask for: {', '.join(offered)}")
    if any(wanted.kind is wanted.VAR_KEYWORD for wanted in parameters):
        return offered
    return {wanted.name: offered[wanted.name] for wanted in parameters if wanted.name in offered}


def main() -> None:
    file, name, helper = sys.argv[1:]
    sys.argv = [file]
    episode = Episode()
    offer_helper(helper)
    function = load(file, name)
    answer = function(**keywords_for(function, episode))
    if inspect.iscoroutine(answer):
        import asyncio

        answer = asyncio.run(answer)
    if not isinstance(answer, str):
        sys.exit(f"`{name}` must return its answer as a string, not {type(answer).__name__}")
    sys.stderr.flush()
    episode.send({"type": "answer", "text": answer})


if __name__ == "__main__":
    main()
