"""One call's socket, and its framing as JSON Lines. Nothing here waits: `_connections` does, in two ways."""

import json
import os
import socket
from collections import deque
from contextlib import suppress

from ._errors import BusyError, ClosedError, EndedError, RefusedError, StockadeError, from_message
from ._protocol import Lines, Message

MAX_ADDRESS = 107
READ_SIZE = 256 * 1024
# A large input then leaves turns for output, and for other tasks.
SENDS_PER_FLUSH = 8


def connect(path: str, blocking: bool) -> socket.socket:
    """Unless it is `blocking`, this raises BusyError while the session's queue of new connections is full."""
    sock = socket.socket(socket.AF_UNIX)
    try:
        sock.setblocking(blocking)
        if len(os.fsencode(path)) <= MAX_ADDRESS:
            sock.connect(path)
        else:
            folder = os.open(os.path.dirname(path), os.O_PATH)
            try:
                sock.connect(f"/proc/self/fd/{folder}/{os.path.basename(path)}")
            finally:
                os.close(folder)
    except OSError as error:
        sock.close()
        if isinstance(error, (FileNotFoundError, ConnectionError)):
            raise EndedError("the session has ended. `stockade log` shows how") from None
        kind = {BlockingIOError: BusyError, PermissionError: RefusedError}.get(type(error), StockadeError)
        raise kind(f"cannot connect to {path}: {error.strerror}") from error
    sock.setblocking(False)
    return sock


class Channel:
    def __init__(self, sock: socket.socket, lines: Lines) -> None:
        self.socket = sock
        self._outbox = deque([lines])
        self._unsent = memoryview(b"")
        self._inbox: deque[Message] = deque()
        self._partial = bytearray()
        # The last message, or why none came.
        self._end: Message | StockadeError | None = None

    def __del__(self) -> None:
        self.socket.close()

    @property
    def has_ended(self) -> bool:
        return self._end is not None

    @property
    def is_sending(self) -> bool:
        return bool(self._outbox) and not self.has_ended

    def queue(self, lines: Lines) -> None:
        if not self.has_ended:
            self._outbox.append(lines)

    def flush(self) -> None:
        """Sends some of what is queued."""
        for _ in range(SENDS_PER_FLUSH):
            if not self.is_sending:
                return
            if not self._unsent:
                self._unsent = memoryview(next(self._outbox[0], b""))
            if not self._unsent:
                self._outbox.popleft()
                continue
            try:
                self._unsent = self._unsent[self.socket.send(self._unsent, socket.MSG_NOSIGNAL) :]
            except BlockingIOError:
                return
            except ConnectionError:
                # A command need not read all its input, and its result is still to be read.
                self._outbox.clear()

    def fill(self) -> None:
        """Takes in some of what has arrived."""
        if self.has_ended:
            return
        try:
            data = self.socket.recv(READ_SIZE)
        except BlockingIOError:
            return
        except ConnectionError:
            data = b""
        if not data:
            self._end = EndedError("the session ended before it answered. `stockade log` shows how")
        self._partial += data
        if b"\n" in data:
            *lines, self._partial = self._partial.split(b"\n")
            for message in map(json.loads, lines):
                if message["type"] in ("result", "error"):
                    self._end = message if message["type"] == "result" else from_message(message)
                else:
                    self._inbox.append(message)

    def take(self) -> Message | None:
        """The next message, if one has arrived. An `error` is raised, and the last message repeats."""
        if self._inbox:
            return self._inbox.popleft()
        if isinstance(self._end, StockadeError):
            raise self._end
        return self._end

    def hang_up(self) -> None:
        """Cancels the call. Unlike closing, this wakes other threads, and holds even if a fork has the socket too."""
        if not self.has_ended:
            self._end = ClosedError("the process was closed before it ended")
            with suppress(OSError):
                self.socket.shutdown(socket.SHUT_RDWR)
