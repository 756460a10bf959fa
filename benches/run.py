"""Measures Turncoat against its speed and size targets, and prints a Markdown table.

Use a release build on a quiet machine. Data goes under TMPDIR, which should be on a real disk.
"""

import argparse
import sys
from pathlib import Path

import measure_agents
import measure_calls
import measure_commands
import measure_load
import measure_pages
import measure_routes
import measure_streams
from results import show

MEASUREMENTS = {
    "cpu": measure_calls.cpu,
    "throughput": measure_calls.throughput,
    "viewers": measure_streams.viewers,
    "campaigns": measure_streams.campaigns,
    "scale": measure_pages.scale,
    "start": measure_pages.start,
    "episodes": measure_agents.episodes,
    "guard": measure_agents.guard,
    "leaks": measure_load.leaks,
    "files": measure_load.files,
    "plan": measure_load.plan,
    "readers": measure_load.readers,
    "visitors": measure_load.visitors,
    "idle": measure_load.idle,
    "locked": measure_load.locked,
    "commands": measure_commands.commands,
    "routes": measure_routes.routes,
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--quick", action="store_true", help="tiny sizes, to try the harness")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(MEASUREMENTS))
    args = parser.parse_intermixed_args()
    if unknown := set(args.names) - MEASUREMENTS.keys():
        parser.error(f"unknown: {', '.join(unknown)}. Choose from {', '.join(MEASUREMENTS)}")
    names = args.names or MEASUREMENTS
    status = show(row for name in names for row in MEASUREMENTS[name](args.bin, args.quick))
    # The targets are for the full sizes, so only a broken run fails a quick one.
    return 0 if args.quick and status == 1 else status


if __name__ == "__main__":
    sys.exit(main())
