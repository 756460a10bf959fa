"""Many viewers of event streams in one thread. It only notes what came when, and parses later."""

import re
import resource
import select
import socket
import time
from bisect import bisect_left
from dataclasses import dataclass, field
from itertools import accumulate

from harness import WAIT_TIMEOUT_S, require

EVENT = re.compile(rb"^id: (\d+)\nevent: (\w+)\ndata: (.*)\n\n", re.MULTILINE)


@dataclass
class Viewer:
    connection: socket.socket
    pieces: list[bytes] = field(default_factory=list)
    times: list[float] = field(default_factory=list)

    def events(self) -> list[tuple[int, bytes, float]]:
        """Each event's `seq`, its data, and when its last byte was read."""
        ends = list(accumulate(map(len, self.pieces)))
        return [
            (int(found[1]), found[3], self.times[bisect_left(ends, found.end())])
            for found in EVENT.finditer(b"".join(self.pieces))
        ]


class Audience:
    def __init__(self, port: int) -> None:
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
        self.port = port
        self.viewers: list[Viewer] = []

    def join(self, path: str) -> None:
        """Returns once the stream has begun."""
        connection = socket.create_connection(("127.0.0.1", self.port), WAIT_TIMEOUT_S)
        request = f"GET {path} HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n"
        connection.sendall(request.encode())
        head = connection.recv(1 << 16)
        require(head.startswith(b"HTTP/1.1 200"), f"GET {path} gave {head[:300]!r}")
        connection.setblocking(False)
        self.viewers.append(Viewer(connection, [head], [time.monotonic()]))

    def watch(self) -> None:
        """Reads until the server has ended every stream."""
        watching = {viewer.connection.fileno(): viewer for viewer in self.viewers}
        # Viewers mostly get the same bytes, so one copy is kept.
        known: dict[bytes, bytes] = {}
        deadline = time.monotonic() + 3 * WAIT_TIMEOUT_S
        with select.epoll() as poller:
            for descriptor in watching:
                poller.register(descriptor, select.EPOLLIN)
            while watching:
                require(time.monotonic() < deadline, f"{len(watching)} streams never ended")
                for descriptor, _ in poller.poll(1):
                    viewer = watching[descriptor]
                    if piece := viewer.connection.recv(1 << 16):
                        viewer.times.append(time.monotonic())
                        viewer.pieces.append(known.setdefault(piece, piece))
                    else:
                        poller.unregister(descriptor)
                        del watching[descriptor]
        # Not sooner: closing takes time from those that are still reading.
        for viewer in self.viewers:
            viewer.connection.close()
