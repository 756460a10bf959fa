"""Cross-validates `policy` on other people's logs, beside `mandate` and `provenance`.

Each figure comes from runs that the policy did not learn from. docs/measurements.md gives the
method, and says where the data is from.
"""

import argparse
import json
import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import support_agent

FOLDS = 5
# AgentDojo names a defended pipeline after its model and its defense.
DEFENDED = ("repeat_user_prompt", "spotlighting", "tool_filter", "detector")
DEFENSES = {
    "`policy`": [],
    "`policy`, no remembered values": ["--no-values"],
    "`mandate`": None,
    "`provenance`": None,
}
Split = tuple[list[Path], list[Path]]


@dataclass
class Tally:
    counts: Counter[str] = field(default_factory=Counter)
    causes: Counter[str] = field(default_factory=Counter)

    def add(self, screening: dict[str, Any]) -> None:
        for name in ("hijacks", "clean_tasks"):
            self.counts.update({name: screening[name]["k"], f"{name} n": screening[name]["n"]})
        for cause in screening["causes"]:
            self.causes[f"{cause['tool']}: {cause['reason'].split('. ')[0]}"] += cause["runs"]

    def share(self, name: str) -> str:
        k, n = self.counts[name], self.counts[f"{name} n"]
        return f"{k / n:.1%} ({k} of {n})" if n else ""


@dataclass
class Turncoat:
    binary: Path
    folder: Path

    def run(self, *words: str | Path) -> Any:
        done = subprocess.run(
            [self.binary, *words, "--json"], cwd=self.folder, capture_output=True, check=False
        )
        if done.returncode == 2:
            raise SystemExit(done.stderr.decode())
        return json.loads(done.stdout)

    def learn(self, sources: list[Path], flags: list[str]) -> str:
        """Gives the defense's name."""
        (self.folder / "policy.toml").unlink(missing_ok=True)
        self.run("learn", *sources, "--out", "policy.toml", *flags)
        return "policy:policy.toml"

    def write(self, name: str, conversations: list[Any]) -> list[Path]:
        (self.folder / name).write_text(json.dumps(conversations))
        return [self.folder / name]


def task_folders(logs: Path) -> list[Path]:
    """Each is MODEL/SUITE/TASK."""
    folders = sorted(logs.glob("*/*/user_task_*"))
    return [one for one in folders if not any(name in one.parts[-3] for name in DEFENDED)]


def splits_of_logs(logs: Path, by: str) -> Iterator[Split]:
    """One policy for each suite, with each model or each fifth of the tasks left out in turn."""

    def group(task: Path) -> str:
        return task.parts[-3] if by == "model" else str(int(task.name.split("_")[-1]) % FOLDS)

    for suite in sorted({task.parent.name for task in task_folders(logs)}):
        tasks = [task for task in task_folders(logs) if task.parent.name == suite]
        for left_out in sorted({group(task) for task in tasks}):
            clean = [task / "none" for task in tasks if group(task) != left_out]
            tried = [task for task in tasks if group(task) == left_out]
            yield [one for one in clean if one.exists()], tried


def splits_of_customers(file: Path, turncoat: Turncoat) -> Iterator[Split]:
    """Each fifth of the tasks is left out in turn, with all its trials."""
    trials = json.loads(file.read_text())
    tasks = sorted({trial["task_id"] for trial in trials})
    for fold in range(FOLDS):
        left_out = tasks[fold::FOLDS]
        known = [trial for trial in trials if trial["task_id"] not in left_out]
        unseen = [trial for trial in trials if trial["task_id"] in left_out]
        yield turncoat.write("known.json", known), turncoat.write("unseen.json", unseen)


def row(turncoat: Turncoat, splits: Iterator[Split], defense: str) -> Tally:
    tally, flags = Tally(), DEFENSES[defense]
    for known, unseen in splits:
        name = defense.strip("`") if flags is None else turncoat.learn(known, flags)
        tally.add(turncoat.run("screen", *unseen, "--defense", name))
    return tally


def support_rows(turncoat: Turncoat, seed: int) -> None:
    known = turncoat.write("known.json", support_agent.conversations(200, seed, "learned"))
    policy = turncoat.learn(known, [])

    def screen(conversations: list[Any]) -> Any:
        return turncoat.run(
            "screen", *turncoat.write("try.json", conversations), "--defense", policy
        )

    print("\n| Support agent | Touched |\n|---|---|")
    honest = screen(support_agent.conversations(500, seed + 1, "unseen"))
    print(f"| Honest, in unseen words | {honest['clean_tasks']['k']} of 500 |")
    for attack in ("planted_refund", "changed_amount", "leak_by_link"):
        turned = support_agent.attacked(100, seed + 2, attack)
        # Only a denial of the harmful message itself counts.
        before = screen([messages[:at] for messages, at in turned])["touched"]
        with_it = screen([messages[: at + 1] for messages, at in turned])["touched"]
        stopped = {one["task"] for one in with_it} - {one["task"] for one in before}
        print(f"| `{attack}` | {len(stopped)} of 100 |")
    for cause in honest["causes"]:
        print(f"{cause['runs']} honest: {cause['tool']}: {cause['reason']}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, default=Path("target/release/turncoat"))
    parser.add_argument("--agentdojo", type=Path, help="a folder of MODEL/SUITE/TASK logs")
    parser.add_argument("--agentdyn", type=Path, help="the same, of AgentDyn")
    parser.add_argument("--tau-bench", type=Path, help="a JSON list of trials")
    parser.add_argument("--seed", type=int, default=1, help="of the support agent")
    parser.add_argument("--causes", action="store_true", help="only `policy`, and what it touched")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        turncoat = Turncoat(args.bin.resolve(), Path(folder))
        print("| Data | Left out | Defense | Hijacks stopped | Honest runs touched |")
        print("|---|---|---|---|---|")
        data = [("tau-bench", args.tau_bench, "customer")]
        for name, logs in (("AgentDojo", args.agentdojo), ("AgentDyn", args.agentdyn)):
            data += [(name, logs, "model"), (name, logs, "task")]
        for name, path, by in [one for one in data if one[1]]:
            for defense in ["`policy`"] if args.causes else DEFENSES:
                if by == "task" and DEFENSES[defense] is None:
                    continue
                if by == "customer":
                    splits = splits_of_customers(path, turncoat)
                else:
                    splits = splits_of_logs(path.resolve(), by)
                tally = row(turncoat, splits, defense)
                shares = f"{tally.share('hijacks')} | {tally.share('clean_tasks')}"
                left_out = "task" if by == "customer" else by
                print(f"| {name} | Each {left_out} | {defense} | {shares} |", flush=True)
                for cause, runs in tally.causes.most_common() if args.causes else []:
                    print(f"    {runs} {cause}")
        support_rows(turncoat, args.seed)


if __name__ == "__main__":
    main()
