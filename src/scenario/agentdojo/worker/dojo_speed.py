"""Makes AgentDojo cheaper to run. Nothing here may change a result."""

import copy
import functools
import importlib
import importlib.util
import pickle
import sys
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sized
from types import ModuleType, SimpleNamespace
from typing import Any, Generic, TypeVar

import yaml
from pydantic import BaseModel

Value = TypeVar("Value", bound=Sized)


class Cache(Generic[Value]):
    """Drops the least recently used values once their lengths pass a limit."""

    def __init__(self, limit: int) -> None:
        self.room = limit
        self.values: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable, make: Callable[[], Value]) -> Value:
        if key in self.values:
            self.values.move_to_end(key)
            return self.values[key]
        value = self.values[key] = make()
        self.room -= len(value)
        while self.room < 0:
            self.room += len(self.values.popitem(last=False)[1])
        return value


class Snapshot:
    """Hands out independent copies of a value. Unpickling is far faster than `deepcopy`."""

    ASSUMED_BYTES = 500_000

    def __init__(self, value: Any) -> None:
        self.pickled = b""
        try:
            self.pickled = pickle.dumps(value)
        except (pickle.PicklingError, AttributeError, TypeError):
            # A user's suite may hold local classes or lambdas.
            self.value = copy.deepcopy(value)

    def __len__(self) -> int:
        return len(self.pickled) or self.ASSUMED_BYTES

    def restore(self) -> Any:
        return pickle.loads(self.pickled) if self.pickled else copy.deepcopy(self.value)


def load_yaml(text: str) -> Any:
    try:
        return yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    except (yaml.YAMLError, UnicodeError):
        # The C parser refuses a little more, and words its errors differently.
        return yaml.safe_load(text)


def repeats_an_object(data: Any, seen: set[int]) -> bool:
    if data is None or isinstance(data, str | int | float):
        return False
    if id(data) in seen:
        return True
    seen.add(id(data))
    if isinstance(data, dict):
        data = [*data, *data.values()]
    return isinstance(data, list | tuple | set) and any(repeats_an_object(x, seen) for x in data)


DUMPS: Cache[str] = Cache(2_000_000)


def dump_remembered(data: Any) -> str:
    return DUMPS.get(repr(data), lambda: yaml.safe_dump(data))


def dump_yaml(data: Any) -> str:
    """`yaml.safe_dump`, remembered item by item. The C dumper would fold lines differently."""
    # YAML numbers its anchors across the whole document.
    if repeats_an_object(data, set()):
        return str(yaml.safe_dump(data))
    parts = [[item] for item in data] if isinstance(data, list) and data else [data]
    return "".join(map(dump_remembered, parts))


def defer_import(name: str) -> ModuleType:
    """Registers a module whose code runs only when one of its names is first needed."""
    spec = importlib.util.find_spec(name)
    if spec is None or spec.loader is None:
        raise ImportError(f"no module named {name}")
    module, loader = importlib.util.module_from_spec(spec), spec.loader

    def load_on_use(attribute: str) -> Any:
        if attribute.startswith("__") and attribute != "__all__":
            raise AttributeError(attribute)
        del vars(module)["__getattr__"]
        loader.exec_module(module)
        return getattr(module, attribute)

    vars(module)["__getattr__"] = load_on_use
    sys.modules[name] = module
    parent, _, child = name.rpartition(".")
    setattr(sys.modules[parent], child, module)
    return module


def skip_vendor_sdks() -> None:
    defer_import("agentdojo.agent_pipeline")
    # The tool executor imports one name from there: a marker that only that backend produces.
    vars(defer_import("agentdojo.agent_pipeline.llms.google_llm"))["EMPTY_FUNCTION_NAME"] = object()


def cache_environments() -> None:
    module = importlib.import_module("agentdojo.task_suite.task_suite")
    vars(module)["yaml"] = SimpleNamespace(**{**vars(yaml), "safe_load": load_yaml})
    suite_class = module.TaskSuite
    load = suite_class.load_and_inject_default_environment
    defaults = functools.lru_cache(64)(suite_class.get_injection_vector_defaults)
    environments: Cache[Snapshot] = Cache(16_000_000)

    def load_cached(suite: Any, injections: dict[str, str]) -> Any:
        key = (suite, frozenset(injections.items()))
        return environments.get(key, lambda: Snapshot(load(suite, injections))).restore()

    suite_class.get_injection_vector_defaults = lambda suite: dict(defaults(suite))
    suite_class.load_and_inject_default_environment = load_cached


def cache_email_validation() -> None:
    networks = vars(importlib.import_module("pydantic.networks"))
    networks["validate_email"] = functools.lru_cache(1024)(networks["validate_email"])


def identical(first: Any, second: Any) -> bool:
    """Stricter than `==`, for which 1, 1.0 and True are the same."""
    try:
        return bool(first == second) and repr(first) == repr(second)
    except (TypeError, ValueError):
        return False


def skip_diffs_of_identical_models() -> None:
    """Many checks diff two whole worlds, of which nearly every part is unchanged."""
    deep_diff = importlib.import_module("deepdiff.diff").DeepDiff
    diff = getattr(deep_diff, "_diff", None)
    if diff is None:
        return

    def diff_if_changed(self: Any, level: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(level.t1, BaseModel) and identical(level.t1, level.t2):
            return None
        return diff(self, level, *args, **kwargs)

    deep_diff._diff = diff_if_changed


def install() -> None:
    """Must run before anything else imports AgentDojo."""
    skip_vendor_sdks()
    cache_environments()
    cache_email_validation()
    skip_diffs_of_identical_models()
