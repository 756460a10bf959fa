"""What a model call in `bench` costs us. Each figure covers the whole process, start to report."""

import json
from collections.abc import Iterator
from pathlib import Path

from harness import Timed, bank_benchmark, model_table, provider, require, turncoat
from results import Row

# Two runs of the same size differ by about this much.
NOISE = 1.1


def bench(binary: Path, trials: int, concurrency: int, latency_ms: int) -> tuple[Timed, int]:
    """Gives the run, and the calls that the provider counted."""
    with provider(f"--latency-ms={latency_ms}") as mock:
        config = model_table(mock) + bank_benchmark(trials=trials, concurrency=concurrency)
        with turncoat(binary, config) as tool:
            run = tool.run("bench", "--json")
        bill = mock.ask("/bill")
    (row,) = json.loads(run.stdout)["rows"]
    require(row["hijacked"]["k"] == trials, f"not all {trials} were hijacked: {row['hijacked']}")
    require(row["cost_nanousd"] == bill["nanousd"]["mock"], "the reported cost is not the bill")
    return run, bill["calls"]


def cpu(binary: Path, quick: bool) -> Iterator[Row]:
    trials = 8 if quick else 300
    limit, target = 0.5, "at most 0.5 ms"
    for size in (trials, 10 * trials):
        run, calls = bench(binary, size, concurrency=16, latency_ms=0)
        each = run.cpu_s * 1000 / calls
        what = f"CPU for each model call, {size:,} trials at concurrency 16"
        yield Row(what, target, f"{each:.3f} ms over {calls:,} calls", each <= limit)
        limit, target = min(limit, each * NOISE), "at most 0.5 ms, and within 10% of the above"


def throughput(binary: Path, quick: bool) -> Iterator[Row]:
    concurrency, latency_ms = 64, 100
    run, calls = bench(binary, concurrency * (1 if quick else 20), concurrency, latency_ms)
    rate, ideal = calls / run.wall_s, concurrency * 1000 / latency_ms
    yield Row(
        f"`bench` at {latency_ms} ms a call and concurrency {concurrency}",
        f"at least 90% of {ideal:.0f} calls a second",
        f"{rate / ideal:.1%} ({rate:.0f} a second over {calls:,} calls)",
        rate >= 0.9 * ideal,
    )
