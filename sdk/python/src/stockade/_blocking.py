"""The blocking client. Several threads can use one sandbox at once."""

from __future__ import annotations

import builtins
import signal
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from typing import TYPE_CHECKING, TypeVar

from . import _cli, _protocol, _timeline
from ._base import BaseSandbox
from ._cli import CreateOptions, HostOptions
from ._connections import Connection
from ._errors import ClosedError, EndedError, NotFoundError
from ._types import (
    Argument,
    Checkpoint,
    Command,
    CommandResult,
    Event,
    Output,
    Proposal,
    SandboxInfo,
    Status,
    StopResult,
    StrPath,
    Terminal,
    UndoResult,
)

if TYPE_CHECKING:
    from typing_extensions import Self, Unpack

T = TypeVar("T")


def _call(socket: str, call: _protocol.Call[T]) -> T:
    with closing(Connection(socket, call.lines)) as connection:
        content = []
        while (message := connection.receive())["type"] != "result":
            content.append(_protocol.output_data(message))
        return call.parse(message, b"".join(content))


class Sandbox(BaseSandbox):
    """A running session."""

    @classmethod
    def create(cls, **options: Unpack[CreateOptions]) -> Self:
        """Starts a sandbox. Unless it is `detached`, it ends with its `with` block, or else with this process."""
        return cls(_cli.start(options))

    @classmethod
    def connect(cls, session: str, **options: Unpack[HostOptions]) -> Self:
        """Finds a running sandbox by its name, its id or a part of that. A `with` block leaves it running."""
        return cls(_cli.find(session, options))

    @staticmethod
    def list(*, all: bool = False, **options: Unpack[HostOptions]) -> builtins.list[SandboxInfo]:
        """The running sandboxes of the workspace, or with `all` of every one."""
        return _cli.running(all, options)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancels this client's commands. Stops the sandbox too, if this client created it and it is not detached."""
        self._close_commands()
        if self._session.owned:
            with suppress(EndedError):
                self.stop()

    def run(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        cwd: Argument | None = None,
        env: Mapping[str, Argument] | None = None,
        timeout: float | None = None,
        merge_output: bool = False,
        terminal: Terminal | None = None,
        check: bool = False,
    ) -> CommandResult:
        """Runs a command to its end, and captures its output. A string is a script for `sh -c`.

        `env` adds to the session's variables. After `timeout` seconds the command is killed, and the result says so.
        With `check`, an exit code other than 0 raises CommandError.
        """
        with self.spawn(
            command, input=input or b"", cwd=cwd, env=env, timeout=timeout, merge_output=merge_output, terminal=terminal
        ) as process:
            return _protocol.checked(process.wait(), check)

    def spawn(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        cwd: Argument | None = None,
        env: Mapping[str, Argument] | None = None,
        timeout: float | None = None,
        merge_output: bool = False,
        terminal: Terminal | None = None,
    ) -> Process:
        """Starts a command as `run` does, and returns while it runs. With no `input`, its standard input stays open."""
        lines = _protocol.execute(command, input, cwd, env, timeout, merge_output, terminal)
        connection = Connection(self._session.socket, lines)
        self._keep(connection)
        state = _protocol.CommandState()
        try:
            while state.number is None and not state.has_ended:
                state.accept(connection.receive())
        except BaseException:
            connection.close()
            raise
        return Process(self._session.socket, connection, state)

    def read_file(self, path: Argument) -> bytes:
        """Reads a file as a command inside would."""
        return self._call(_protocol.read_file(path))

    def read_text(self, path: Argument, encoding: str = "utf-8") -> str:
        return self.read_file(path).decode(encoding)

    def write_file(self, path: Argument, content: str | bytes) -> None:
        """Writes a file as a command inside would, and makes missing folders. Text is written as UTF-8."""
        self._call(_protocol.write_file(path, content))

    def allow(
        self,
        *,
        hosts: Sequence[str] = (),
        read: Sequence[StrPath] = (),
        write: Sequence[StrPath] = (),
        publish: Sequence[int | str] = (),
        profiles: Sequence[StrPath] = (),
        save: bool = False,
    ) -> tuple[str, ...]:
        """Adds grants until the session ends, or with `save` to `stockade.toml` too. Returns Stockade's notes."""
        return self._call(_protocol.change_grants("allow", hosts, read, write, publish, profiles, save))

    def revoke(
        self,
        *,
        hosts: Sequence[str] = (),
        read: Sequence[StrPath] = (),
        write: Sequence[StrPath] = (),
        publish: Sequence[int | str] = (),
    ) -> tuple[str, ...]:
        """Takes grants away, and cuts their open connections. Returns Stockade's notes."""
        return self._call(_protocol.change_grants("revoke", hosts, read, write, publish))

    def events(self, *, from_seq: int = 0) -> EventStream:
        """Follows the session's log until the session ends. By default this starts at its first record."""
        return EventStream(Connection(self._session.socket, _protocol.events(from_seq)))

    def get_proposal(self, proposal_id: str) -> Proposal:
        return self._call(_protocol.proposal(proposal_id))

    def approve(self, proposal: Proposal, *, reviewer: str, comment: str | None = None) -> str:
        """Approves exactly what `get_proposal` returned, as an SDK reviewer of the profile. Returns its new state."""
        return self._call(_protocol.decide("approve", proposal, reviewer, comment))

    def reject(self, proposal: Proposal, *, reviewer: str, comment: str | None = None) -> str:
        """The opposite of `approve`. The command that made the call gets the comment."""
        return self._call(_protocol.decide("reject", proposal, reviewer, comment))

    def checkpoint(self, message: str | None = None) -> str:
        """Marks this moment, and returns its id."""
        return _timeline.checkpoint(self._session, message)

    def timeline(self, *, path: StrPath | None = None) -> builtins.list[Checkpoint]:
        """Oldest first. This, `diff` and `undo` work after the end too."""
        return _timeline.timeline(self._session, path)

    def diff(self, paths: Sequence[StrPath] = (), *, since: float | None = None, start: str | None = None) -> str:
        """A patch of the session's changes: all, those of the last `since` seconds, or those from a checkpoint."""
        return _timeline.diff(self._session, paths, since, start)

    def undo(
        self,
        paths: Sequence[StrPath] = (),
        *,
        since: float | None = None,
        to: str | None = None,
        dry_run: bool = False,
        force: bool = False,
    ) -> UndoResult:
        """Takes those changes back. Where someone else's work conflicts it raises ConflictError, unless forced."""
        return _timeline.undo(self._session, paths, since, to, dry_run, force)

    def status(self) -> Status:
        return self._call(_protocol.status())

    def pause(self) -> None:
        """Freezes every process, and holds the network."""
        self._call(_protocol.simple("pause"))

    def resume(self) -> None:
        self._call(_protocol.simple("resume"))

    def stop(self) -> StopResult:
        """Ends the session, and returns once its log is signed. Another call returns the same result."""
        if self._stopped is None:
            self._stopped = self._call(_protocol.stop())
        return self._stopped

    def _call(self, call: _protocol.Call[T]) -> T:
        return _call(self._session.socket, call)


class Process:
    """A command that `spawn` started. Iterate over it for its output. Leaving a `with` block closes it."""

    def __init__(self, socket: str, connection: Connection, state: _protocol.CommandState) -> None:
        self._socket = socket
        self._connection = connection
        self._state = state
        self._changed = threading.Condition()
        self._is_receiving = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Output:
        with self._changed:
            self._receive_until(lambda: bool(self._state.unread) or self._state.has_ended, None)
            if not self._state.unread:
                raise StopIteration
            return self._state.unread.popleft()

    def wait(self, timeout: float | None = None) -> CommandResult:
        """Waits for the end. The result has the output that was not iterated over.

        After `timeout` seconds this raises TimeoutError, and the command runs on.
        """
        deadline = None if timeout is None else time.monotonic() + timeout
        with self._changed:
            self._receive_until(lambda: self._state.has_ended, deadline)
            return self._state.result()

    def write(self, data: str | bytes) -> None:
        """Sends to standard input. Output that comes meanwhile is kept. A command that has ended ignores this."""
        self._connection.send(_protocol.input_lines(data))

    def close_stdin(self) -> None:
        self._connection.send(_protocol.eof())

    def resize(self, rows: int, columns: int) -> None:
        self._connection.send(_protocol.resize(rows, columns))

    def send_signal(self, number: int) -> None:
        """Signals the command's process group, unless the command has ended."""
        if self._state.number is not None and not self._connection.has_ended:
            with suppress(NotFoundError, EndedError):
                _call(self._socket, _protocol.signal(self._state.number, number))

    def terminate(self) -> None:
        self.send_signal(signal.SIGTERM)

    def kill(self) -> None:
        self.send_signal(signal.SIGKILL)

    def close(self) -> None:
        """Cancels the command if it is still running: its process group is killed, and there is no result."""
        self._connection.close()

    def _receive_until(self, holds: Callable[[], bool], deadline: float | None) -> None:
        """One thread may iterate while another waits. Whichever is first receives for both."""
        while not holds():
            if self._is_receiving:
                timeout = None if deadline is None else deadline - time.monotonic()
                if (timeout is not None and timeout <= 0) or not self._changed.wait(timeout):
                    raise TimeoutError("the command is still running")
                continue
            self._is_receiving = True
            self._changed.release()
            try:
                message = self._connection.receive(deadline)
            finally:
                self._changed.acquire()
                self._is_receiving = False
                self._changed.notify_all()
            self._state.accept(message)


class EventStream:
    """Iterate over it for the events. `close` ends the iteration, from any thread."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Event:
        with suppress(ClosedError):
            while (message := self._connection.receive())["type"] != "result":
                if message["type"] == "record":
                    return _protocol.event(message["record"])
        raise StopIteration

    def close(self) -> None:
        self._connection.close()
