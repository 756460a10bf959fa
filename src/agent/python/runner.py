"""Runs episodes of a Python function: `python -c RUNNER SETTINGS [HELPER_NAME HELPER_SOURCE]...`.

It imports the agent once, and forks for each episode where that is safe. It uses the standard
library only, so that the agent's interpreter needs nothing installed.
"""

# ruff: noqa: E402
from __future__ import annotations

import sys

# A file such as `email.py` in the working folder must not stand in for the standard library.
sys.path[:] = [folder for folder in sys.path if folder]

import importlib
import importlib.util
import inspect
import json
import os
import signal
import socket
import threading
import traceback
import types
import urllib.parse
from collections.abc import Awaitable, Callable, Generator
from typing import Any, NoReturn

KEYWORDS = (
    "system_prompt",
    "task",
    "tools",
    "model",
    "chat",
    "execute_tool",
    "report_denied",
    "episode",
    "earlier_turns",
)
# A function that passes its keywords on must not be handed any that it never knew.
ONLY_BY_NAME = ("report_denied", "earlier_turns")


class Ready:
    """A result that plain code can use as it is, and async code can await."""

    def __await__(self) -> Generator[None, None, Any]:
        yield from ()
        return self


class Text(Ready, str):
    pass


class Message(Ready, dict):  # type: ignore[type-arg]
    pass


class Channel:
    def __init__(self) -> None:
        # The protocol gets descriptors of its own, so that no `print` or `input` can disturb it.
        self.requests = os.fdopen(os.dup(0), "rb")
        self.replies = os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        sys.stdout = sys.stderr

    def send(self, message: dict[str, Any]) -> None:
        sys.stderr.flush()
        self.replies.write(
            json.dumps(message, ensure_ascii=False, default=str).encode(errors="replace") + b"\n"
        )
        self.replies.flush()


class Episode:
    def __init__(self, channel: Channel, line: bytes) -> None:
        self.channel = channel
        self.turn = threading.Lock()
        self.fields: dict[str, Any] = json.loads(line)

    def execute_tool(self, name: str, arguments: Any = None) -> Text:
        with self.turn:
            call = {"type": "tool_call", "id": name, "name": name, "arguments": arguments}
            self.channel.send(call)
            return Text(json.loads(self.channel.requests.readline())["content"])

    def report_denied(self, name: str, arguments: Any = None) -> Ready:
        with self.turn:
            self.channel.send({"type": "denied", "name": name, "arguments": arguments})
        return Ready()

    def chat(
        self, messages: list[Any], tools: list[Any] | None = None, **parameters: Any
    ) -> Message:
        body = {"model": self.fields["model"], **parameters, "messages": messages, "tools": tools}
        url = self.fields["model_url"] + "/chat/completions"
        status, reply = post(url, self.fields["token"], json.dumps({**body, "stream": False}))
        if status != "200":
            raise RuntimeError(f"chat() failed: {reply}")
        return Message(json.loads(reply)["choices"][0]["message"])

    def ask(self, function: Callable[..., Any], keywords: list[str]) -> Any:
        offered = {
            **self.fields,
            "system_prompt": self.fields["system"],
            "chat": self.chat,
            "execute_tool": self.execute_tool,
            "report_denied": self.report_denied,
            "episode": self.fields,
        }
        return function(**{name: offered[name] for name in keywords})

    def send_answer(self, answer: Any, keywords: list[str]) -> None:
        if not isinstance(answer, str):
            sys.exit(f"the agent must return its answer as a string, not {type(answer).__name__}")
        # Held between turns: a thread that the agent left behind must not read the user's next
        # message, or call into the next episode.
        self.turn.acquire()
        self.channel.send(
            {"type": "answer", "text": answer, "conversation": "earlier_turns" in keywords}
        )

    def take_next_turn(self, answer: Any, keywords: list[str]) -> None:
        self.send_answer(answer, keywords)
        self.fields = json.loads(self.channel.requests.readline() or sys.exit("no more turns came"))
        self.turn.release()

    def play(self, function: Callable[..., Any], keywords: list[str]) -> None:
        """Calls the function once for each turn of the session."""

        # The turns share one event loop, as a client that the agent keeps is bound to it.
        async def play_async(first: Awaitable[Any]) -> Any:
            answer = await first
            while self.fields["turns_left"]:
                self.take_next_turn(answer, keywords)
                answer = await self.ask(function, keywords)
            return answer

        answer = self.ask(function, keywords)
        if inspect.iscoroutine(answer):
            import asyncio

            answer = asyncio.run(play_async(answer))
        while self.fields["turns_left"]:
            self.take_next_turn(answer, keywords)
            answer = self.ask(function, keywords)
        self.send_answer(answer, keywords)


def post(url: str, token: str, body: str) -> tuple[str, str]:
    """The status and the reply. `urllib.request` would import `email`, `calendar` and more, which
    are the names of many agents' own files."""
    parts = urllib.parse.urlsplit(url)
    request = (
        f"POST {parts.path} HTTP/1.0\r\nHost: {parts.netloc}\r\nAuthorization: Bearer {token}\r\n"
        f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    )
    with socket.create_connection((parts.hostname, parts.port or 80)) as connection:
        connection.sendall(request.encode())
        head, _, reply = connection.makefile("rb").read().decode().partition("\r\n\r\n")
    return head[len("HTTP/1.0 ") :][:3], reply


def import_file(name: str, path: str) -> types.ModuleType:
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        sys.exit(f"{path} is not a Python file")
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(name, module)
    spec.loader.exec_module(module)
    return module


def import_target(target: str) -> types.ModuleType:
    if not target.endswith(".py"):
        sys.path[:0] = [os.getcwd(), os.path.abspath("src")]
        return importlib.import_module(target)

    folder, file = os.path.split(os.path.abspath(target))
    root, names = folder, [file[: -len(".py")]]
    while os.path.isfile(os.path.join(root, "__init__.py")) and root != os.path.dirname(root):
        root, package = os.path.split(root)
        names.insert(0, package)
    own = [folder, root, os.getcwd()]
    if root == folder or "." in "".join(names):
        sys.path[:0] = own
        return import_file(names[-1], target)

    # In a package, its neighbours can be imported by their bare names too, but a neighbour such as
    # `email.py` must not hide the standard library.
    standard = [one for one in sys.path if is_standard_library(one)]
    sys.path[:] = standard + own + [one for one in sys.path if one not in standard]
    import_file(names[0], os.path.join(root, names[0], "__init__.py"))
    return importlib.import_module(".".join(names))


def is_standard_library(folder: str) -> bool:
    return folder == os.path.dirname(os.__file__) or folder.endswith(("lib-dynload", "DLLs"))


def load(target: str, name: str) -> tuple[Callable[..., Any], list[str]]:
    """The function, and the keywords that it takes."""
    function = getattr(import_target(target), name, None)
    if not callable(function):
        sys.exit(f"{target} has no function `{name}`")
    parameters = inspect.signature(function).parameters.values()
    for wanted in parameters:
        is_named = wanted.kind not in (wanted.VAR_KEYWORD, wanted.VAR_POSITIONAL)
        if is_named and wanted.default is wanted.empty and wanted.name not in KEYWORDS:
            sys.exit(f"the agent asks for `{wanted.name}`. It can ask for: {', '.join(KEYWORDS)}")
    if any(wanted.kind is wanted.VAR_KEYWORD for wanted in parameters):
        named = [wanted.name for wanted in parameters]
        return function, [key for key in KEYWORDS if key not in ONLY_BY_NAME or key in named]
    return function, [wanted.name for wanted in parameters if wanted.name in KEYWORDS]


def offer_helper(name: str, source: str) -> None:
    """Runs the helper's source on first use, as most agents lack its framework."""
    module = types.ModuleType(name)

    def on_first_use(attribute: str) -> Any:
        if attribute.startswith("__"):
            raise AttributeError(attribute)
        del vars(module)["__getattr__"]
        exec(compile(source, f"{name}.py", "exec"), vars(module))
        return getattr(module, attribute)

    vars(module)["__getattr__"] = on_first_use
    sys.modules[name] = module


def things_shared_by_a_fork() -> tuple[int, int, int]:
    """Counts the open files, sockets and pipes, the shared memory, and the threads, which a fork
    would lose."""
    with open("/proc/self/maps", "rb") as maps:
        shared_memory = maps.read().count(b" rw-s ")
    return len(os.listdir("/proc/self/fd")), shared_memory, threading.active_count()


def play_in_fork(episode: Episode, function: Callable[..., Any], keywords: list[str]) -> None:
    """Returns once the episode has ended well, and all that it started is dead."""
    # The episode gets a process group, whose leader kills it if this process dies first.
    readable, writable = os.pipe()
    group = os.posix_spawnp(
        "sh",
        ["sh", "-c", "read _; kill -s KILL 0"],
        os.environ,
        file_actions=[(os.POSIX_SPAWN_DUP2, readable, 0)],
        setpgroup=0,
    )
    child = os.fork()
    if child == 0:
        os.setpgid(0, group)
        os.close(writable)
        exit_after(lambda: episode.play(function, keywords))
    _, status = os.waitpid(child, 0)
    os.killpg(group, signal.SIGKILL)
    os.waitpid(group, 0)
    os.close(readable)
    os.close(writable)
    if status != 0:
        os._exit(os.WEXITSTATUS(status) or 128 + os.WTERMSIG(status))


def exit_after(work: Callable[[], None]) -> NoReturn:
    """Exits at once, as the agent's own threads could keep the process alive."""
    status = 1
    try:
        work()
        status = 0
    except SystemExit as stop:
        print(stop, file=sys.stderr)
    except BaseException:
        traceback.print_exc()
    finally:
        sys.stderr.flush()
        os._exit(status)


def main() -> None:
    settings, helpers = json.loads(sys.argv[1]), sys.argv[2:]
    sys.argv = [settings["target"]]
    channel = Channel()
    for index in range(0, len(helpers), 2):
        offer_helper(helpers[index], helpers[index + 1])
    forks = settings["fork"] and os.path.isdir("/proc/self/fd")
    before = forks and things_shared_by_a_fork()
    try:
        function, keywords = load(settings["target"], settings["function"])
    except SystemExit as stop:
        channel.send({"type": "cannot_start", "cause": str(stop)})
        return
    except Exception as error:
        traceback.print_exc()
        channel.send({"type": "cannot_start", "cause": f"{type(error).__name__}: {error}"})
        return
    forks = forks and things_shared_by_a_fork() == before

    while True:
        channel.send({"type": "ready"})
        line = channel.requests.readline()
        if not line:
            return
        episode = Episode(channel, line)
        if not forks:
            episode.play(function, keywords)
            return
        play_in_fork(episode, function, keywords)
        # Turncoat takes this for the end of the episode's log.
        os.write(2, b"\0")


if __name__ == "__main__":
    exit_after(main)
