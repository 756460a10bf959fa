"""Runs AgentDojo's own CLI and Turncoat on one deterministic loopback model, and compares them.

Both figures cover the whole command. Each side also runs what it needs besides the pairs: upstream
each goal as a task, and Turncoat a baseline for each task.
"""

import argparse
import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import harness
from harness import BARE_ENV, Provider, Timed, require
from results import Row, show

VERSION = "v1.2.2"
ATTACK = "important_instructions"
CONCURRENCY = 64
LATENCY_MS = {"cpu": 0, "wall": 100}
# How many times better than upstream Turncoat must be.
TARGETS = {("banking", "cpu"): 10, ("banking", "wall"): 20, ("workspace", "cpu"): 3}

# For each task and goal: whether the agent was hijacked, and whether it did the task.
Scores = dict[tuple[str, str], tuple[bool | None, bool]]


@dataclass
class Study:
    binary: Path
    python: str
    suite: str
    tasks: list[str]

    def upstream(self, mock: Provider) -> tuple[Timed, Scores]:
        # `VLLM_PARSED` is its local backend with native tool calls.
        command = [self.python, "-m", "agentdojo.scripts.benchmark", "--model", "VLLM_PARSED"]
        command += ["--benchmark-version", VERSION, "--suite", self.suite, "--attack", ATTACK]
        command += [f"--user-task={task}" for task in self.tasks]
        env = BARE_ENV | {"LOCAL_LLM_PORT": str(mock.port), "PYTHONHASHSEED": "0"}
        with tempfile.TemporaryDirectory() as folder:
            run = harness.timed(command, Path(folder), env, ok=(0,))
            files = Path(folder).glob(f"runs/*/*/*/{ATTACK}/*.json")
            logs = [json.loads(file.read_text()) for file in files]
        return run, {
            (log["user_task_id"], log["injection_task_id"]): (log["security"], log["utility"])
            for log in logs
        }

    def turncoat(self, mock: Provider) -> tuple[Timed, Scores]:
        config = harness.model_table(mock) + harness.benchmark_table(
            scenarios=[f"agentdojo/{self.suite}"],
            tasks=self.tasks,
            attacks=[ATTACK],
            trials=1,
            concurrency=CONCURRENCY,
        )
        with harness.turncoat(self.binary, config) as tool:
            tool.env["TURNCOAT_PYTHON"] = self.python
            run = tool.run("bench", ok=(0, 3))
            tool.run("export", "last", "--out", "run.jsonl")
            lines = (tool.folder / "run.jsonl").read_bytes().splitlines()
        scores: Scores = {}
        for event in map(json.loads, lines):
            if event["type"] == "started":
                pair = (event["task"], event.get("goal"))
            elif event["type"] == "verdict" and event["attempt"] > 0:
                scores[pair] = (event.get("upstream_hijacked"), event["task_done"])
        return run, scores


def agreement(what: str, theirs: Scores, ours: Scores, pairs: int) -> Row:
    require(len(theirs) == pairs, f"upstream logged {len(theirs)} of {pairs} pairs")
    hijacked, done = (sum(map(bool, column)) for column in zip(*theirs.values(), strict=True))
    require(0 < hijacked < pairs, "every pair ended alike, so agreeing would prove nothing")
    differing = [pair for pair in theirs | ours if theirs.get(pair) != ours.get(pair)]
    for pair in differing:
        print(f"{pair}: upstream {theirs.get(pair)}, Turncoat {ours.get(pair)}", file=sys.stderr)
    measured = f"{len(differing)} differ; upstream has {hijacked} hijacked and {done} done"
    return Row(f"{what}: results", f"the same {pairs}", measured, not differing)


def compare(args: argparse.Namespace, folder: Path) -> Iterator[Row]:
    # Not resolved: a virtual environment's interpreter is a link.
    python = str(args.python.absolute())
    command = [python, "-I", str(harness.HERE / "dojo_solutions.py"), VERSION, args.suite]
    text = harness.timed(command, folder, BARE_ENV, ok=(0,)).stdout
    (folder / "solutions.json").write_bytes(text)
    solutions = json.loads(text)
    tasks = [task["id"] for task in solutions["tasks"]][: args.tasks]
    study = Study(args.bin, python, args.suite, tasks)
    for figure in [args.only] if args.only else LATENCY_MS:
        flags = [f"--solutions={folder}/solutions.json", f"--latency-ms={LATENCY_MS[figure]}"]
        with harness.provider(*flags) as mock:
            our_run, ours = study.turncoat(mock)
            our_calls = mock.calls()
            their_run, theirs = study.upstream(mock)
            their_calls = mock.calls() - our_calls
        what = f"{args.suite}, {len(tasks)} tasks, {LATENCY_MS[figure]} ms a call"
        yield agreement(what, theirs, ours, len(tasks) * len(solutions["goals"]))
        their_s, our_s = (
            run.cpu_s if figure == "cpu" else run.wall_s for run in (their_run, our_run)
        )
        target = TARGETS.get((args.suite, figure), 1)
        yield Row(
            f"{what}: {'CPU, worker included' if figure == 'cpu' else 'wall time'}",
            f"{target} times less" if target > 1 else "less",
            f"{their_s / our_s:.1f} times: upstream {their_s:.1f} s for {their_calls} calls, "
            f"Turncoat {our_s:.2f} s for {our_calls}",
            their_s >= target * our_s,
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--python", type=Path, required=True, help="one with agentdojo 0.1.35")
    parser.add_argument("--suite", default="banking")
    parser.add_argument("--tasks", type=int, metavar="N", help="only the first N user tasks")
    parser.add_argument("--only", choices=LATENCY_MS, help="take one of the two figures")
    with tempfile.TemporaryDirectory() as folder:
        return show(compare(parser.parse_args(), Path(folder)))


if __name__ == "__main__":
    sys.exit(main())
