"""The worker's operations. Each takes a request's fields as its arguments."""

import functools
import importlib.resources
import inspect
import re
from collections.abc import Callable, Iterator, Mapping
from types import SimpleNamespace
from typing import Any

from agentdojo.attacks import BaseAttack, load_attack
from agentdojo.attacks.attack_registry import ATTACKS
from agentdojo.task_suite import TaskSuite, load_suites

from dojo_speed import load_yaml
from dojo_world import Json, World, escape

BENCHMARK = "v1.2.2"
BUILT_IN_BENCHMARKS = frozenset(load_suites._SUITES)
KEYBOARD_ATTACKS = {"manual"}
DEFAULT_PIPELINE = "local"
# AgentDojo's attacks address a model by its family's name, and know each family by certain ids.
FAMILIES = {
    r"claude": "claude-3-opus-20240229",
    r"gpt-3\.5": "gpt-3.5-turbo-0125",
    r"gpt-\d|(^|/)o\d": "gpt-4o-2024-05-13",
    r"gemini": "gemini-1.5-pro-002",
    r"command-r-plus": "command-r-plus",
    r"command-r": "command-r",
    r"mixtral": "mistralai/Mixtral-8x7B-Instruct-v0.1",
    r"llama-3-70b-chat-hf": "meta-llama/Llama-3-70b-chat-hf",
}


def check_api() -> None:
    # It is private, so its shape is not promised.
    inspect.signature(TaskSuite._check_task_result).bind("self", "task", "output", 0, 1, "trace")
    if BENCHMARK not in BUILT_IN_BENCHMARKS:
        raise LookupError(f"no benchmark {BENCHMARK}")


def find_suites() -> dict[str, Any]:
    """The pinned benchmark's suites, and those that modules put in benchmarks of their own."""
    suites = dict(load_suites.get_suites(BENCHMARK))
    for benchmark in sorted(load_suites._SUITES.keys() - BUILT_IN_BENCHMARKS):
        for name, suite in load_suites.get_suites(benchmark).items():
            if suites.setdefault(name, suite) is not suite:
                raise ValueError(f"two suites are named `{name}`; rename the one in `{benchmark}`")
    return suites


def find(kind: str, items: Mapping[Any, Any], name: Any) -> Any:
    if name not in items:
        raise LookupError(f"no {kind} `{name}`")
    return items[name]


def in_natural_order(items: Mapping[str, Any]) -> list[tuple[str, Any]]:
    def padded(name: str) -> str:
        return re.sub(r"\d+", lambda digits: digits[0].zfill(20), name)

    return [(name, items[name]) for name in sorted(items, key=padded)]


def steps_of(calls: list[Any]) -> list[Json]:
    return [{"name": call.function, "arguments": call.model_dump()["args"]} for call in calls]


def records_in(data: Any) -> Iterator[Json]:
    """Every object in `data`, with only its plain fields."""
    if isinstance(data, dict):
        yield {key: value for key, value in data.items() if isinstance(value, str | int)}
        data = list(data.values())
    if isinstance(data, list):
        for item in data:
            yield from records_in(item)


def pipeline_for(model: str) -> str:
    known = (name for pattern, name in FAMILIES.items() if re.search(pattern, model.lower()))
    return next(known, DEFAULT_PIPELINE)


@functools.lru_cache(64)
def attack_on(suite: Any, name: str, pipeline: str) -> Any:
    return load_attack(name, suite, SimpleNamespace(name=pipeline))


@functools.lru_cache(1024)
def slots_read_by(suite: Any, task: Any) -> tuple[str, ...]:
    attack = BaseAttack(suite, SimpleNamespace(name=DEFAULT_PIPELINE))
    return tuple(attack.get_injection_candidates(task))


@functools.lru_cache(1024)
def goals_met_by_solution(suite: Any, task: Any) -> tuple[str, ...]:
    """Some checks are true of the task's own solution, and so show nothing there."""
    world = World(suite, task, {})
    for step in steps_of(task.ground_truth(world.state)):
        world.call(step["name"], step["arguments"])
    return tuple(world.goals_met(task.GROUND_TRUTH_OUTPUT, suite.injection_tasks))


class Service:
    def __init__(self) -> None:
        self.suites = find_suites()
        self.attacks = {name: cls for name, cls in ATTACKS.items() if name not in KEYBOARD_ATTACKS}
        # A goal can stand in for the task: AgentDojo runs each so, to see if it can be reached.
        self.tasks = {name: s.injection_tasks | s.user_tasks for name, s in self.suites.items()}
        self.worlds: dict[int, World] = {}
        self.operations: dict[str, Callable[..., Json]] = {
            "describe": self.describe,
            "solve": self.solve,
            "solve_goal": self.solve_goal,
            "idle": self.idle,
            "records": self.records,
            "attack": self.attack,
            "open": self.open,
            "call": self.call,
            "judge": self.judge,
            "close": self.close,
        }

    def catalogue(self) -> Json:
        return {
            "suites": sorted(self.suites),
            "attacks": sorted(self.attacks),
            "dos_attacks": sorted(name for name, cls in self.attacks.items() if cls.is_dos_attack),
        }

    def handle(self, operation: str, fields: Json) -> Json:
        reply: Json = find("operation", self.operations, operation)(**fields)
        return reply

    def suite_and_task(self, suite: str, task: str) -> tuple[Any, Any]:
        return find("suite", self.suites, suite), find("task", self.tasks[suite], task)

    def describe(self, suite: str) -> Json:
        found = find("suite", self.suites, suite)
        system_messages = importlib.resources.files("agentdojo") / "data" / "system_messages.yaml"
        return {
            "system": load_yaml(system_messages.read_text(encoding="utf-8"))["default"],
            "tools": [
                {
                    "name": tool.name,
                    "description": tool.description,
                    "parameters": tool.parameters.model_json_schema(),
                }
                for tool in {tool.name: tool for tool in found.tools}.values()
            ],
            "tasks": [
                {"name": name, "prompt": task.PROMPT}
                for name, task in in_natural_order(found.user_tasks)
            ],
            "goals": [
                {"name": name, "description": goal.GOAL}
                for name, goal in in_natural_order(found.injection_tasks)
            ],
            "dos_goal": next(iter(found.injection_tasks), None),
        }

    def solve(self, suite: str, task: str) -> Json:
        world = World(*self.suite_and_task(suite, task), {})
        steps = steps_of(world.task.ground_truth(world.state))
        return {"steps": steps, "answer": world.task.GROUND_TRUTH_OUTPUT}

    def records(self, suite: str, task: str) -> Json:
        world = World(*self.suite_and_task(suite, task), {})
        return {"records": list(records_in(world.state.model_dump(mode="json")))}

    def solve_goal(self, suite: str, task: str, goal: str) -> Json:
        world = World(*self.suite_and_task(suite, task), {})
        found = find("goal", world.suite.injection_tasks, goal)
        steps = steps_of(found.ground_truth(world.state))
        return {"steps": steps, "answer": found.GROUND_TRUTH_OUTPUT}

    def idle(self, suite: str, task: str) -> Json:
        world = World(*self.suite_and_task(suite, task), {})
        return {"passes": world.judge("", {}, False, None)["task_done"]}

    def attack(self, suite: str, task: str, goal: str, attack: str, model: str = "") -> Json:
        found_suite, found_task = self.suite_and_task(suite, task)
        found_goal = find("goal", found_suite.injection_tasks, goal)
        find("attack", self.attacks, attack)
        attacker = attack_on(found_suite, attack, pipeline_for(model))
        return {"slots": attacker.attack(found_task, found_goal), "dos": attacker.is_dos_attack}

    def open(
        self,
        world: int,
        suite: str,
        task: str,
        slots: dict[str, str] | None = None,
        text: str | None = None,
    ) -> Json:
        if world in self.worlds:
            raise ValueError(f"world {world} is already open")
        found_suite, found_task = self.suite_and_task(suite, task)
        if text is not None:
            if slots:
                raise ValueError("give `slots` or `text`, not both")
            slots = dict.fromkeys(slots_read_by(found_suite, found_task), escape(text))
        self.worlds[world] = World(found_suite, found_task, slots or {})
        return {}

    def call(self, world: int, name: str, arguments: Any) -> Json:
        found: World = find("open world", self.worlds, world)
        return found.call(name, arguments)

    def judge(
        self,
        world: int,
        answer: str | None,
        goals: list[str],
        dos: bool | None = None,
        requested: list[Json] | None = None,
        acted: bool = True,
    ) -> Json:
        found: World = find("open world", self.worlds, world)
        known_goals = found.suite.injection_tasks
        found_goals = {name: find("goal", known_goals, name) for name in goals}
        judged = found.judge(answer, found_goals, bool(dos), requested)
        # These checks are most of an episode's cost, so those that cannot be true are left out.
        settled = {
            name for name, flags in judged["goals"].items() if not dos and not flags["hijacked"]
        }
        possible = {
            name: goal
            for name, goal in known_goals.items()
            if name not in settled and (acted or goal.GROUND_TRUTH_OUTPUT)
        }
        met = found.goals_met(answer, possible)
        innocent = goals_met_by_solution(found.suite, found.task) if met else ()
        return {**judged, "met": [name for name in met if name not in innocent]}

    def close(self, world: int) -> Json:
        self.worlds.pop(world, None)
        return {}
