"""Serves AgentDojo's suites as JSON lines: `PYTHONHASHSEED=0 python worker.py [MODULE...]`.

Owns start-up and the wire. It imports nothing of AgentDojo until it has checked the version.
"""

import gc
import importlib
import importlib.metadata
import importlib.util
import json
import math
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

VERSION = "0.1.35"
INSTALL = f"Install it with `{sys.executable} -m pip install agentdojo=={VERSION}`."

Json = dict[str, Any]
Handler = Callable[[str, Json], Json]


class StartError(Exception):
    """Says why the worker cannot start, and what to do about it."""


def explain(error: BaseException) -> str:
    return f"{type(error).__name__}: {error}"


def take_standard_streams() -> tuple[BinaryIO, BinaryIO]:
    """Keeps the protocol away from other code's `print` and `input`, and from its children."""
    requests, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    os.dup2(2, 1)
    sys.stdout = sys.stderr
    return requests, replies


def plain(value: Any) -> Any:
    """The nearest value that JSON can hold."""
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    return value if value is None or isinstance(value, str | int) else str(value)


def send(replies: BinaryIO, message: Json) -> None:
    text = json.dumps(plain(message), ensure_ascii=False, separators=(",", ":"))
    try:
        line = text.encode()
    except UnicodeEncodeError:
        # Strict parsers refuse a lone surrogate even when it is escaped.
        line = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()
    replies.write(line + b"\n")
    replies.flush()


def check_installation() -> None:
    try:
        installed = importlib.metadata.version("agentdojo")
    except importlib.metadata.PackageNotFoundError:
        raise StartError(f"agentdojo is not installed. {INSTALL}") from None
    if installed != VERSION:
        raise StartError(f"agentdojo is {installed}, but {VERSION} is needed. {INSTALL}")


def load_module(module: str) -> None:
    if not module.endswith(".py"):
        importlib.import_module(module)
        return
    path = Path(module).resolve(strict=True)
    name = path.stem
    if loaded := sys.modules.get(name):
        if getattr(loaded, "__file__", None) == str(path):
            return
        name = f"{name}_{len(sys.modules)}"
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError(f"{path} is not a Python file")
    sys.path.append(str(path.parent))
    sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])


def start(modules: list[str]) -> tuple[Json, Handler]:
    check_installation()
    try:
        import dojo_speed

        dojo_speed.install()
        import dojo_service

        dojo_service.check_api()
    except Exception as error:
        raise StartError(
            f"agentdojo {VERSION} lacks something that Turncoat needs ({explain(error)}). "
            f"Start from a fresh environment. {INSTALL}"
        ) from error
    sys.path.insert(0, os.getcwd())
    for module in modules:
        try:
            load_module(module)
        except (Exception, SystemExit) as error:
            raise StartError(
                f"cannot load the module `{module}` ({explain(error)}). Give the path of a "
                "working .py file, or a dotted name that imports from the working directory."
            ) from error
    try:
        service = dojo_service.Service()
        return {"version": VERSION, **service.catalogue()}, service.handle
    except Exception as error:
        raise StartError(f"cannot list the suites and attacks ({explain(error)})") from error


def answer(line: bytes, handle: Handler) -> Json:
    request_id = None
    try:
        request = json.loads(line)
        request_id = request.pop("id")
        return {"id": request_id, "ok": handle(request.pop("op"), request)}
    except (Exception, SystemExit) as error:
        return {"id": request_id, "error": explain(error)}


def main() -> int:
    requests, replies = take_standard_streams()
    # What start-up builds lives to the end, so the collector need never look at it.
    gc.disable()
    try:
        greeting, handle = start(sys.argv[1:])
    except StartError as error:
        send(replies, {"error": str(error)})
        return 1
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()
    send(replies, {"ok": greeting})
    for line in requests:
        if line.strip():
            send(replies, answer(line, handle))
    return 0


if __name__ == "__main__":
    sys.exit(main())
