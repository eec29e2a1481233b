"""The asyncio client. It has the same methods as the blocking one."""

from __future__ import annotations

import asyncio
import builtins
import signal
import threading
from collections.abc import AsyncGenerator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from . import _cli, _protocol, _timeline
from ._base import BaseSandbox
from ._blocking import Sandbox
from ._cli import CreateOptions, HostOptions
from ._connections import AsyncConnection
from ._errors import EndedError, NotFoundError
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


async def _call(socket: str, call: _protocol.Call[T]) -> T:
    with closing(await AsyncConnection.open(socket, call.lines)) as connection:
        content = []
        while (message := await connection.receive())["type"] != "result":
            content.append(_protocol.output_data(message))
        return call.parse(message, b"".join(content))


def _stop_unwanted(starting: asyncio.Future[_cli.Session]) -> None:
    """Stops the session of a `create` that was cancelled. A thread does it, since the loop may be about to end."""
    if not starting.cancelled() and starting.exception() is None:
        threading.Thread(target=Sandbox(replace(starting.result(), owned=True)).close).start()


class AsyncSandbox(BaseSandbox):
    """A running session."""

    @classmethod
    async def create(cls, **options: Unpack[CreateOptions]) -> Self:
        """Starts a sandbox. Unless it is `detached`, it ends with its `with` block, or else with this process."""
        starting = asyncio.get_running_loop().run_in_executor(None, _cli.start, options)
        try:
            return cls(await asyncio.shield(starting))
        except asyncio.CancelledError:
            starting.add_done_callback(_stop_unwanted)
            raise

    @classmethod
    async def connect(cls, session: str, **options: Unpack[HostOptions]) -> Self:
        """Finds a running sandbox by its name, its id or a part of that. A `with` block leaves it running."""
        return cls(await asyncio.to_thread(_cli.find, session, options))

    @staticmethod
    async def list(*, all: bool = False, **options: Unpack[HostOptions]) -> builtins.list[SandboxInfo]:
        """The running sandboxes of the workspace, or with `all` of every one."""
        return await asyncio.to_thread(_cli.running, all, options)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Cancels this client's commands. Stops the sandbox too, if this client created it and it is not detached."""
        self._close_commands()
        if self._session.owned:
            with suppress(EndedError):
                await self.stop()

    async def run(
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
        With `check`, an exit code other than 0 raises CommandError. Cancelling the task kills the command.
        """
        async with await self.spawn(
            command, input=input or b"", cwd=cwd, env=env, timeout=timeout, merge_output=merge_output, terminal=terminal
        ) as process:
            return _protocol.checked(await process.wait(), check)

    async def spawn(
        self,
        command: Command,
        *,
        input: str | bytes | None = None,
        cwd: Argument | None = None,
        env: Mapping[str, Argument] | None = None,
        timeout: float | None = None,
        merge_output: bool = False,
        terminal: Terminal | None = None,
    ) -> AsyncProcess:
        """Starts a command as `run` does, and returns while it runs. With no `input`, its standard input stays open."""
        lines = _protocol.execute(command, input, cwd, env, timeout, merge_output, terminal)
        connection = await AsyncConnection.open(self._session.socket, lines)
        self._keep(connection)
        state = _protocol.CommandState()
        try:
            while state.number is None and not state.has_ended:
                state.accept(await connection.receive())
        except BaseException:
            connection.close()
            raise
        return AsyncProcess(self._session.socket, connection, state)

    async def read_file(self, path: Argument) -> bytes:
        """Reads a file as a command inside would."""
        return await self._call(_protocol.read_file(path))

    async def read_text(self, path: Argument, encoding: str = "utf-8") -> str:
        return (await self.read_file(path)).decode(encoding)

    async def write_file(self, path: Argument, content: str | bytes) -> None:
        """Writes a file as a command inside would, and makes missing folders. Text is written as UTF-8."""
        await self._call(_protocol.write_file(path, content))

    async def allow(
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
        return await self._call(_protocol.change_grants("allow", hosts, read, write, publish, profiles, save))

    async def revoke(
        self,
        *,
        hosts: Sequence[str] = (),
        read: Sequence[StrPath] = (),
        write: Sequence[StrPath] = (),
        publish: Sequence[int | str] = (),
    ) -> tuple[str, ...]:
        """Takes grants away, and cuts their open connections. Returns Stockade's notes."""
        return await self._call(_protocol.change_grants("revoke", hosts, read, write, publish))

    async def events(self, *, from_seq: int = 0) -> AsyncGenerator[Event, None]:
        """Follows the session's log until the session ends. By default this starts at its first record."""
        with closing(await AsyncConnection.open(self._session.socket, _protocol.events(from_seq))) as connection:
            while (message := await connection.receive())["type"] != "result":
                if message["type"] == "record":
                    yield _protocol.event(message["record"])

    async def get_proposal(self, proposal_id: str) -> Proposal:
        return await self._call(_protocol.proposal(proposal_id))

    async def approve(self, proposal: Proposal, *, reviewer: str, comment: str | None = None) -> str:
        """Approves exactly what `get_proposal` returned, as an SDK reviewer of the profile. Returns its new state."""
        return await self._call(_protocol.decide("approve", proposal, reviewer, comment))

    async def reject(self, proposal: Proposal, *, reviewer: str, comment: str | None = None) -> str:
        """The opposite of `approve`. The command that made the call gets the comment."""
        return await self._call(_protocol.decide("reject", proposal, reviewer, comment))

    async def checkpoint(self, message: str | None = None) -> str:
        """Marks this moment, and returns its id."""
        return await asyncio.to_thread(_timeline.checkpoint, self._session, message)

    async def timeline(self, *, path: StrPath | None = None) -> builtins.list[Checkpoint]:
        """Oldest first. This, `diff` and `undo` work after the end too."""
        return await asyncio.to_thread(_timeline.timeline, self._session, path)

    async def diff(self, paths: Sequence[StrPath] = (), *, since: float | None = None, start: str | None = None) -> str:
        """A patch of the session's changes: all, those of the last `since` seconds, or those from a checkpoint."""
        return await asyncio.to_thread(_timeline.diff, self._session, paths, since, start)

    async def undo(
        self,
        paths: Sequence[StrPath] = (),
        *,
        since: float | None = None,
        to: str | None = None,
        dry_run: bool = False,
        force: bool = False,
    ) -> UndoResult:
        """Takes those changes back. Where someone else's work conflicts it raises ConflictError, unless forced."""
        return await asyncio.to_thread(_timeline.undo, self._session, paths, since, to, dry_run, force)

    async def status(self) -> Status:
        return await self._call(_protocol.status())

    async def pause(self) -> None:
        """Freezes every process, and holds the network."""
        await self._call(_protocol.simple("pause"))

    async def resume(self) -> None:
        await self._call(_protocol.simple("resume"))

    async def stop(self) -> StopResult:
        """Ends the session, and returns once its log is signed. Another call returns the same result."""
        if self._stopped is None:
            self._stopped = await self._call(_protocol.stop())
        return self._stopped

    async def _call(self, call: _protocol.Call[T]) -> T:
        return await _call(self._session.socket, call)


class AsyncProcess:
    """A command that `spawn` started. Iterate over it for its output. Leaving a `with` block closes it."""

    def __init__(self, socket: str, connection: AsyncConnection, state: _protocol.CommandState) -> None:
        self._socket = socket
        self._connection = connection
        self._state = state

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Output:
        while not self._state.unread:
            if self._state.has_ended:
                raise StopAsyncIteration
            await self._connection.deliver(self._state.accept)
        return self._state.unread.popleft()

    async def wait(self) -> CommandResult:
        """Waits for the end. The result has the output that was not iterated over.

        If this is cancelled, the command runs on.
        """
        while not self._state.has_ended:
            await self._connection.deliver(self._state.accept)
        return self._state.result()

    async def write(self, data: str | bytes) -> None:
        """Sends to standard input. Output that comes meanwhile is kept. A command that has ended ignores this."""
        await self._connection.send(_protocol.input_lines(data))

    async def close_stdin(self) -> None:
        await self._connection.send(_protocol.eof())

    async def resize(self, rows: int, columns: int) -> None:
        await self._connection.send(_protocol.resize(rows, columns))

    async def send_signal(self, number: int) -> None:
        """Signals the command's process group, unless the command has ended."""
        if self._state.number is not None and not self._connection.has_ended:
            with suppress(NotFoundError, EndedError):
                await _call(self._socket, _protocol.signal(self._state.number, number))

    async def terminate(self) -> None:
        await self.send_signal(signal.SIGTERM)

    async def kill(self) -> None:
        await self.send_signal(signal.SIGKILL)

    async def close(self) -> None:
        """Cancels the command if it is still running: its process group is killed, and there is no result."""
        self._connection.close()
