"""Runs a command on a terminal, as a person does, and notes how long it leaves them guessing."""

import os
import pty
import subprocess
import termios
import threading
import time
from contextlib import suppress
from dataclasses import dataclass

from harness import COMMAND_TIMEOUT_S, Turncoat, cpu_so_far_s, require

BAR_CELLS = ("█".encode(), "░".encode())
CLEAR_LINE = b"\x1b[2K"


@dataclass
class Watched:
    cpu_s: float
    # Linux starts a child's peak from its parent's, so this is never below the caller's own.
    peak_mb: float
    # The longest stretch of work with no new output and no progress bar on the screen.
    silent_s: float


def read(screen: int) -> bytes:
    # Linux gives an error in place of the end of a terminal's output.
    with suppress(OSError):
        return os.read(screen, 1 << 16)
    return b""


def follow(screen: int, pid: int) -> tuple[bytes, float]:
    """The end of the output, and the longest silence."""
    end, silent_s, wall, cpu = b"", 0.0, time.monotonic(), 0.0
    while True:
        piece = read(screen)
        wall_now, cpu_now = time.monotonic(), cpu_so_far_s(pid)
        last_line = end.rpartition(b"\n")[2].rpartition(CLEAR_LINE)[2]
        if not any(cell in last_line for cell in BAR_CELLS):
            # The lesser of the two, so that waiting for a busy core does not count.
            silent_s = max(silent_s, min(wall_now - wall, cpu_now - cpu))
        if not piece:
            return end, silent_s
        end, wall, cpu = (end + piece)[-2000:], wall_now, cpu_now


def watch(tool: Turncoat, *args: str, ok: tuple[int, ...] = (0,)) -> Watched:
    screen, terminal = pty.openpty()
    termios.tcsetwinsize(terminal, (40, 120))
    with subprocess.Popen(
        [tool.binary, *args],
        cwd=tool.folder,
        env=tool.env | {"TERM": "xterm"},
        stdin=subprocess.DEVNULL,
        stdout=terminal,
        stderr=terminal,
    ) as process:
        os.close(terminal)
        watchdog = threading.Timer(COMMAND_TIMEOUT_S, process.kill)
        watchdog.daemon = True
        watchdog.start()
        end, silent_s = follow(screen, process.pid)
        _, ending, usage = os.wait4(process.pid, 0)
        watchdog.cancel()
        os.close(screen)
    status = os.waitstatus_to_exitcode(ending)
    require(status in ok, f"`{' '.join(args)}` exited {status}:\n{end.decode(errors='replace')}")
    return Watched(usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6, silent_s)
