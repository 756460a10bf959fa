"""What the command line does only on a terminal."""

import os
import pty
import re
import subprocess
from contextlib import suppress

from support import Turncoat

COLOUR = re.compile(r"\x1b\[[0-9;]*m")


def on_terminal(turncoat: Turncoat, line: str, **env: str) -> str:
    screen, terminal = pty.openpty()
    with subprocess.Popen(
        [turncoat.binary, *line.split()],
        cwd=turncoat.folder,
        env=turncoat.env | {"TERM": "xterm", "NO_COLOR": ""} | env,
        stdout=terminal,
        stderr=terminal,
    ) as process:
        os.close(terminal)
        shown = b""
        # Linux reports the other end's closing as an error.
        with suppress(OSError):
            while piece := os.read(screen, 65536):
                shown += piece
    os.close(screen)
    assert process.returncode == 0, shown
    return shown.decode()


def test_no_color_is_respected(turncoat: Turncoat) -> None:
    for line in ["attack --scenario bank --model mock --attack direct", "bench --smoke", "--help"]:
        assert COLOUR.search(on_terminal(turncoat, line)), line
        assert not COLOUR.search(on_terminal(turncoat, line, NO_COLOR="1")), line


def test_a_benchmark_shows_its_progress(turncoat: Turncoat) -> None:
    assert re.search(r"░+ \d+/\d+", on_terminal(turncoat, "bench --smoke"))
