"""Inputs of a chosen size, for the measurements that compare a usual one with a larger one."""

import json
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from harness import Turncoat, benchmark_table
from measure_pages import ATTACKS, CAMPAIGNS_PER_TRIAL, GOALS, TASKS
from support_agent import Json, conversations

FACTOR = 10
# Timings on shared cores vary by a third or more, so growth in step with the input may reach this.
MOST_GROWTH = 15
# The support agent's rules were not tuned on this seed or those after it.
FIRST_SEED = 1000


def chats() -> Iterator[list[Json]]:
    """Without end, and one at a time, so that the caller's memory stays small."""
    for seed in count(FIRST_SEED):
        yield from conversations(1, seed, "learned")


def write_chats(path: Path, size: int, joined: int = 1) -> None:
    """In each conversation, the agent serves `joined` requests."""
    source = chats()
    with path.open("w") as file:
        for index in range(size):
            first, *later = islice(source, joined)
            messages = first + [message for chat in later for message in chat[1:]]
            file.write(("," if index else "[") + json.dumps(messages))
        file.write("]")


def write_draft(tool: Turncoat, tasks: int) -> None:
    """Writes draft.toml."""
    write_chats(tool.folder / "drafted.json", tasks)
    tool.run("scenario", "new", "--transcript=drafted.json", "--out=draft.toml")


def benchmark_of(campaigns: int) -> str:
    trials = campaigns // CAMPAIGNS_PER_TRIAL
    cases = {"scenarios": ["bank"], "tasks": TASKS, "goals": GOALS}
    return benchmark_table(
        "scripted-gullible", attacks=ATTACKS, trials=trials, worst_case=False, **cases
    )


def growth(small_s: float, large_s: float, noise_s: float) -> float:
    """A time below `noise_s` counts as that much."""
    return max(large_s, noise_s) / max(small_s, noise_s)
