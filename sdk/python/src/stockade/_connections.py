"""The two ways to wait on a `Channel`: by blocking, and in an event loop.

Both read only on demand, so output that nobody reads holds up its command and takes no memory. A `send` that has to
wait counts as demand: the command may not take more input until its output has been read.
"""

import asyncio
import select
import threading
import time
from collections.abc import Callable

from ._channel import Channel, connect
from ._errors import BusyError
from ._protocol import Lines, Message

RETRY_INTERVAL = 0.02


class Connection:
    """One thread can send while another receives, and any can close it."""

    def __init__(self, path: str, lines: Lines) -> None:
        self._channel = Channel(connect(path, blocking=True), lines)
        # Held for each use of the channel, and never while waiting.
        self._lock = threading.RLock()
        self._receiving = threading.Lock()
        self._polling = 0
        self._last_missed: float | None = None
        if self._flush():
            threading.Thread(target=self._send_the_rest, name="stockade-input", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self._channel.has_ended

    def send(self, lines: Lines) -> None:
        with self._lock:
            self._channel.queue(lines)
        while self._flush():
            if self._receiving.acquire(blocking=False):
                try:
                    self._fill()
                finally:
                    self._receiving.release()
                self._poll(select.POLLIN | select.POLLOUT, None)
            else:
                # The thread that is receiving may stop at any time.
                self._poll(select.POLLOUT, RETRY_INTERVAL)

    def receive(self, deadline: float | None = None) -> Message:
        """Raises TimeoutError if nothing has come by `deadline`, which is on the monotonic clock."""
        with self._receiving:
            while (message := self._channel.take()) is None:
                remaining = None if deadline is None else max(0, deadline - time.monotonic())
                # One read past a deadline finds a result that has arrived. More would follow endless output for ever.
                if (remaining == 0 and self._last_missed == deadline) or not self._poll(select.POLLIN, remaining):
                    raise TimeoutError("the command is still running")
                if remaining == 0:
                    self._last_missed = deadline
                self._fill()
            return message

    def close(self) -> None:
        with self._lock:
            self._channel.hang_up()
            self._release()

    def _send_the_rest(self) -> None:
        while self._flush():
            self._poll(select.POLLOUT, None)

    def _flush(self) -> bool:
        with self._lock:
            self._channel.flush()
            return self._channel.is_sending

    def _fill(self) -> None:
        with self._lock:
            self._channel.fill()
            self._release()

    def _poll(self, events: int, timeout: float | None) -> bool:
        poller = select.poll()
        with self._lock:
            if self.has_ended:
                return True
            poller.register(self._channel.socket, events)
            self._polling += 1
        try:
            return bool(poller.poll(None if timeout is None else timeout * 1000))
        finally:
            with self._lock:
                self._polling -= 1
                self._release()

    def _release(self) -> None:
        # While a thread polls the descriptor, its number must not go to another file.
        if self.has_ended and not self._polling:
            self._channel.socket.close()


class AsyncConnection:
    """A task that is cancelled in `send` or `receive` loses no message, and leaves none half sent."""

    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._loop = asyncio.get_running_loop()
        self._descriptor = channel.socket.fileno()
        self._waiters: set[asyncio.Future[None]] = set()
        self._reads = False
        self._writes = False
        self._on_writable()

    @classmethod
    async def open(cls, path: str, lines: Lines) -> "AsyncConnection":
        while True:
            try:
                return cls(Channel(connect(path, blocking=False), lines))
            except BusyError:
                await asyncio.sleep(RETRY_INTERVAL)

    @property
    def has_ended(self) -> bool:
        return self._channel.has_ended

    async def send(self, lines: Lines) -> None:
        self._channel.queue(lines)
        self._on_writable()
        while self._channel.is_sending:
            await self._progress()

    async def receive(self) -> Message:
        while (message := self._channel.take()) is None:
            await self._progress()
        return message

    async def deliver(self, accept: Callable[[Message], None]) -> None:
        """Hands over one message, or else waits for something to happen. Several tasks can share a reader this way."""
        if (message := self._channel.take()) is None:
            await self._progress()
        else:
            accept(message)

    def close(self) -> None:
        self._channel.hang_up()
        self._wake()

    async def _progress(self) -> None:
        waiter = self._loop.create_future()
        self._waiters.add(waiter)
        self._watch()
        try:
            await waiter
        finally:
            self._waiters.discard(waiter)
            self._watch()

    def _on_readable(self) -> None:
        self._channel.fill()
        self._wake()

    def _on_writable(self) -> None:
        self._channel.flush()
        self._wake()

    def _wake(self) -> None:
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)
        self._watch()

    def _watch(self) -> None:
        """Has the loop watch for what is now wanted."""
        reads = bool(self._waiters) and not self.has_ended
        writes = self._channel.is_sending
        if reads and not self._reads:
            self._loop.add_reader(self._descriptor, self._on_readable)
        if self._reads and not reads:
            self._loop.remove_reader(self._descriptor)
        if writes and not self._writes:
            self._loop.add_writer(self._descriptor, self._on_writable)
        if self._writes and not writes:
            self._loop.remove_writer(self._descriptor)
        self._reads = reads
        self._writes = writes
        if self.has_ended:
            self._channel.socket.close()
