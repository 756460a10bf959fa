"""The table that every measurement ends in."""

import sys
from collections.abc import Iterable
from dataclasses import dataclass

from harness import Failure


@dataclass
class Row:
    what: str
    target: str
    measured: str
    met: bool


def show(rows: Iterable[Row]) -> int:
    """Prints each row as it comes. Gives the exit status: 1 for a miss, 2 for a broken run."""
    print("| What | Target | Measured | |\n|---|---|---|---|", flush=True)
    status = 0
    try:
        for row in rows:
            verdict = "met" if row.met else "**missed**"
            print(f"| {row.what} | {row.target} | {row.measured} | {verdict} |", flush=True)
            status |= not row.met
    except Failure as failure:
        print(f"error: {failure}", file=sys.stderr)
        return 2
    return status
