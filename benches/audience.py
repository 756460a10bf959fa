"""Many viewers of event streams in one thread. It only notes what came when, and parses later."""

import os
import re
import resource
import select
import socket
import struct
import time
from bisect import bisect_left
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import accumulate

from harness import WAIT_TIMEOUT_S, require

EVENT = re.compile(rb"^id: (\d+)\nevent: (\w+)\ndata: (.*)\n\n", re.MULTILINE)
LAST_CHUNK = b"\r\n0\r\n\r\n"
# Linux's number, which Python does not name. The kernel then notes when each packet arrives.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("ll")


@dataclass
class Viewer:
    connection: socket.socket
    pieces: list[bytes] = field(default_factory=list)
    stamps: list[bytes] = field(default_factory=list)

    def events(self) -> list[tuple[int, bytes, float]]:
        """Each event's `seq`, its data, and a Unix time by which its last byte had arrived."""
        ends = list(accumulate(map(len, self.pieces)))
        times = [seconds + ns / 1e9 for seconds, ns in map(TIMESPEC.unpack, self.stamps)]
        return [
            (int(found[1]), found[3], times[bisect_left(ends, found.end() - 1)])
            for found in EVENT.finditer(b"".join(self.pieces))
        ]


class Audience:
    def __init__(self, port: int) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.port = port
        self.viewers: list[Viewer] = []
        # Viewers mostly get the same bytes, so one copy is kept.
        self.known: dict[bytes, bytes] = {}

    def join(self, path: str, token: str = "") -> None:
        """Returns once the stream has begun."""
        connection = socket.create_connection(("127.0.0.1", self.port), WAIT_TIMEOUT_S)
        connection.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
        bearer = f"Authorization: Bearer {token}\r\n" if token else ""
        connection.sendall(f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\n{bearer}\r\n".encode())
        viewer = Viewer(connection)
        head = self.read(viewer)
        require(head.startswith(b"HTTP/1.1 200"), f"GET {path} gave {head[:300]!r}")
        connection.setblocking(False)
        self.viewers.append(viewer)

    def read(self, viewer: Viewer) -> bytes:
        """Packets that are read together all get the last one's time."""
        piece, notes, _, _ = viewer.connection.recvmsg(1 << 16, socket.CMSG_SPACE(TIMESPEC.size))
        require(piece, "the server broke a stream off")
        viewer.pieces.append(self.known.setdefault(piece, piece))
        stamp = notes[0][2] if notes else TIMESPEC.pack(*divmod(time.time_ns(), 10**9))
        viewer.stamps.append(stamp)
        return piece

    def watch(self) -> None:
        """Reads until every stream has ended. Real viewers take none of the server's CPU, so this
        runs in a thread of the lowest priority."""
        with ThreadPoolExecutor(1, initializer=os.nice, initargs=(19,)) as thread:
            thread.submit(self.read_all).result()

    def read_all(self) -> None:
        watching = {viewer.connection.fileno(): viewer for viewer in self.viewers}
        deadline = time.monotonic() + 3 * WAIT_TIMEOUT_S
        with select.epoll() as poller:
            for descriptor in watching:
                poller.register(descriptor, select.EPOLLIN)
            while watching:
                require(time.monotonic() < deadline, f"{len(watching)} streams never ended")
                for descriptor, _ in poller.poll(1):
                    viewer = watching[descriptor]
                    self.read(viewer)
                    if b"".join(viewer.pieces[-2:]).endswith(LAST_CHUNK):
                        poller.unregister(descriptor)
                        del watching[descriptor]
        # Not sooner: closing takes time from those that are still reading.
        for viewer in self.viewers:
            viewer.connection.close()
