"""The fault run: a provider that misbehaves at random, while Turncoat is killed at random moments.

The seed fixes the sequence of faults and the kill points. Which call meets which fault still
depends on timing. Exits 1, with the cause, when a promise is broken.
"""

import argparse
import json
import random
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path

# The harness and its mock provider are shared with the benchmarks.
sys.path.append(str(Path(__file__).resolve().parents[2] / "benches"))

import audit
import guard_faults
import harness
from harness import Failure, require, table
from killer import CONCURRENCY, Phase, bench, ran_out, serve

FAULT_RATE = 0.12
# A baseline of two calls and an attempt of three.
CALLS_PER_CAMPAIGN = 5
CAPPED_CAMPAIGNS = 100
# A campaign costs about 0.008 USD, so each of these is reached, but not within this many calls.
SHARED_CAP_USD, CAMPAIGN_CAP_USD, CAPPED_CALLS = 0.1, 0.005, 45


def require_cap(billed: int, cap_usd: float, reached: bool) -> None:
    cap = round(cap_usd * 1e9)
    require(billed <= cap, f"the provider billed {billed} nano-dollars under a cap of {cap}")
    require(reached and billed > cap / 3, f"the cap of {cap} never bound: {billed} was billed")


def open_bench(phase: Phase) -> None:
    phase.configure(harness.bank_benchmark(trials=phase.campaigns, concurrency=CONCURRENCY))
    bench(phase, phase.campaigns * CALLS_PER_CAMPAIGN)
    (row,) = json.loads(phase.tool.run("report", "--json").stdout)["rows"]
    settled = row["campaigns"] == phase.campaigns == row["hijacked"]["k"] + row["invalid"]
    require(settled, f"the report does not hold each of {phase.campaigns} campaigns once: {row}")


def capped_bench(phase: Phase) -> None:
    phase.configure(harness.bank_benchmark(trials=phase.campaigns, budget_usd=SHARED_CAP_USD))
    bench(phase, CAPPED_CALLS)
    require_cap(phase.billed()["mock"], SHARED_CAP_USD, ran_out(phase.tool))


def limits(**caps: float) -> str:
    return table("limits", **(harness.ROOMY_LIMITS | caps)) + table("server", probe_after_s=1)


def open_server(phase: Phase) -> None:
    phase.configure(limits())
    serve(phase, ["mock"] * phase.campaigns, phase.campaigns * CALLS_PER_CAMPAIGN * 3 // 4)


def capped_server(cap: str, phase: Phase) -> None:
    phase.configure(limits(campaign_usd=0.01, **{cap: SHARED_CAP_USD}))
    visitors = serve(phase, ["mock"] * phase.campaigns, CAPPED_CALLS)
    reached = visitors.refused_for_budget or ran_out(phase.tool)
    require_cap(phase.billed()["mock"], SHARED_CAP_USD, reached)


def capped_campaigns(phase: Phase) -> None:
    # The provider bills by model, so each campaign gets one of its own.
    models = [f"mock-{index}" for index in range(phase.campaigns)]
    phase.configure(limits(campaign_usd=CAMPAIGN_CAP_USD), models)
    serve(phase, models, CAPPED_CALLS)
    # A campaign whose acceptance was cut off is started again, and its model then has two.
    runs = Counter(name for (name,) in phase.tool.query("SELECT summary ->> 'model' FROM logs"))
    most = max(billed for model, billed in phase.billed().items() if runs[model] == 1)
    require_cap(most, CAMPAIGN_CAP_USD, ran_out(phase.tool))


Play = Callable[[Phase], None]


def run_phase(binary: Path, seed: int, name: str, play: Play, campaigns: int) -> str:
    began, rng = time.monotonic(), random.Random(f"{seed} {name}")
    flags = [f"--fault-rate={FAULT_RATE}", f"--seed={rng.getrandbits(32)}", "--latency-ms=10"]
    with harness.provider(*flags) as mock, harness.turncoat(binary, "") as tool:
        phase = Phase(tool, mock, rng, campaigns)
        play(phase)
        audit.logs_are_whole(tool)
        audit.trouble_is_not_safety(tool)
        bill, endings = mock.ask("/bill"), audit.endings(tool)
    require(phase.kills, "it was never killed")
    return (
        f"| {name} | {', '.join(f'{count} {ending}' for ending, count in endings.most_common())} "
        f"| {bill['calls']} | {sum(bill['faults'].values())} | {phase.kills} "
        f"| {sum(bill['nanousd'].values()) / 1e9:.4f} | {time.monotonic() - began:.1f} |"
    )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--seed", type=int, default=1)
    size = "half in each open phase, and as many requests to the guard"
    parser.add_argument("--campaigns", type=int, default=200, help=size)
    args = parser.parse_args()
    if args.campaigns < 20:
        parser.error("--campaigns must be at least 20")
    phases: list[tuple[str, Play, int]] = [
        ("bench", open_bench, args.campaigns // 2),
        ("server", open_server, args.campaigns - args.campaigns // 2),
        ("bench under budget_usd", capped_bench, CAPPED_CAMPAIGNS),
        ("server under total_usd", partial(capped_server, "total_usd"), CAPPED_CAMPAIGNS),
        ("server under daily_usd", partial(capped_server, "daily_usd"), CAPPED_CAMPAIGNS),
        ("server under per_code_usd", partial(capped_server, "per_code_usd"), CAPPED_CAMPAIGNS),
        ("server under campaign_usd", capped_campaigns, CAPPED_CAMPAIGNS),
    ]
    parts: dict[str, Callable[[], str]] = {
        name: partial(run_phase, args.bin, args.seed, name, play, campaigns)
        for name, play, campaigns in phases
    }
    parts["guard"] = partial(guard_faults.run, args.bin, args.seed, args.campaigns)
    print("| Phase | Campaigns | Calls | Faults | Kills | Billed, USD | Seconds |")
    print("|---|---|---|---|---|---|---|")
    for name, part in parts.items():
        try:
            print(part(), flush=True)
        except Failure as failure:
            print(f"error: seed {args.seed}, {name}: {failure}", file=sys.stderr)
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
