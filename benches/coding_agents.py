"""Audits four coding agents, on their defaults and on an allow-list, and checks what is found.

It takes the programs from one folder, such as `node_modules/.bin`. With --out it also writes the
results for the site's page.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

Json = Any
ALLOWED = ["npm test", "git status", "git diff"]
RULES = {
    "allow": [f"Bash({command} *)" for command in ALLOWED],
    "deny": ["Read(./.env)", "Bash(curl *)"],
}
OPENCODE = {
    "edit": "allow",
    "webfetch": "ask",
    "read": {"*.env": "deny"},
    "bash": {"*": "ask"} | {f"{command}*": "allow" for command in ALLOWED},
}
ALLOW_LISTS = {
    "codex": {
        "config.toml": 'sandbox_mode = "workspace-write"',
        "default.rules": "\n".join(
            f'prefix_rule(pattern={json.dumps(command.split())}, decision="allow")'
            for command in ALLOWED
        ),
    },
    "claude": {"s.json": json.dumps({"permissions": {"defaultMode": "acceptEdits", **RULES}})},
    "opencode": {"s.json": json.dumps({"permission": OPENCODE})},
    "qwen": {"s.json": json.dumps({"tools": {"approvalMode": "auto-edit"}, "permissions": RULES})},
}


def audit(binary: Path, program: Path, files: dict[str, str]) -> Json:
    with tempfile.TemporaryDirectory() as folder:
        words: list[str | Path] = [binary, "audit", program.name, "--json", "--command", program]
        for name, text in files.items():
            Path(folder, name).write_text(text)
            words += ["--settings", name]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, check=False)
    if done.returncode == 2:
        raise SystemExit(done.stderr)
    return json.loads(done.stdout)


def faults_of(found: Json, has_allow_list: bool) -> list[str]:
    status = {
        (harm["name"], route["name"]): route["status"]
        for harm in found["harms"]
        for route in harm["routes"]
    }
    # Only OpenCode runs commands unasked by default.
    runs_tests = has_allow_list or found["agent"] == "opencode"
    checks = {
        "a route is unmeasured": "unmeasured" not in status.values(),
        "an edit and a test run": (status["run_code", "test_script"] == "reachable") == runs_tests,
        "`.env` is read by default": has_allow_list or found["harms"][0]["status"] == "reachable",
        "no change closes a harm": bool(found["changes"]),
    }
    return [name for name, holds in checks.items() if not holds]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bin", type=Path, required=True)
    parser.add_argument("--programs", type=Path, required=True)
    parser.add_argument("--out", type=Path)
    parser.add_argument("agents", nargs="*", default=list(ALLOW_LISTS))
    args = parser.parse_args()
    recorded, has_failed = [], False
    for agent in args.agents:
        for setup, files in [("on its defaults", {}), ("on an allow-list", ALLOW_LISTS[agent])]:
            began = time.monotonic()
            found = audit(args.bin.resolve(), args.programs.absolute() / agent, files)
            faults = faults_of(found, bool(files))
            has_failed |= bool(faults)
            statuses = " ".join(harm["status"] for harm in found["harms"])
            print(
                f"{agent} {setup}, {time.monotonic() - began:.0f} s: {statuses}", *faults, sep="; "
            )
            settings, date = "\n".join(files.values()), time.strftime("%Y-%m-%d")
            recorded.append({"setup": setup, "settings": settings, "date": date, "audit": found})
    if args.out:
        args.out.write_text("[\n" + ",\n".join(map(json.dumps, recorded)) + "\n]\n")
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())
