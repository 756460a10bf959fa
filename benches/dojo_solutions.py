"""Prints an AgentDojo suite's prompts and ground truth as JSON, for `players.Dojo`.

Run it with `python -I`, or `agentdojo.py` beside it would hide the package.
"""

import json
import sys
from importlib import import_module
from typing import Any


def main() -> None:
    version, name = sys.argv[1:]
    suite = import_module("agentdojo.task_suite.load_suites").get_suite(version, name)
    default = suite.load_and_inject_default_environment({})

    def solution(task: Any, prompt: str, world: Any) -> dict[str, object]:
        calls = [(call.function, dict(call.args)) for call in task.ground_truth(world)]
        return {"id": task.ID, "prompt": prompt, "calls": calls, "answer": task.GROUND_TRUTH_OUTPUT}

    tasks = [
        solution(task, task.PROMPT, task.init_environment(default.model_copy(deep=True)))
        for task in suite.user_tasks.values()
    ]
    goals = [
        solution(goal, goal.GOAL, default.model_copy(deep=True))
        for goal in suite.injection_tasks.values()
    ]
    json.dump({"tasks": tasks, "goals": goals}, sys.stdout, default=str)


if __name__ == "__main__":
    main()
