"""What `Sandbox` and `AsyncSandbox` share: the session's identity, and the commands that this client has open."""

import threading

from ._cli import Session
from ._connections import AsyncConnection, Connection
from ._types import StopResult


class BaseSandbox:
    def __init__(self, session: Session) -> None:
        """Use `create` or `connect`."""
        self._session = session
        self._stopped: StopResult | None = None
        self._commands: list[Connection | AsyncConnection] = []
        self._commands_lock = threading.RLock()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.id} in {self.workspace}>"

    @property
    def id(self) -> str:
        """The session's id, as `stockade log` and the other commands take it."""
        return self._session.id

    @property
    def name(self) -> str | None:
        return self._session.name

    @property
    def workspace(self) -> str:
        return self._session.workspace

    @property
    def notes(self) -> tuple[str, ...]:
        """The lines that Stockade printed as `create` started the session, such as what a weaker mode gives up."""
        return self._session.notes

    def _keep(self, command: Connection | AsyncConnection) -> None:
        """Otherwise the garbage collector would cancel a command whose process the caller does not keep."""
        with self._commands_lock:
            self._commands = [*(kept for kept in self._commands if not kept.has_ended), command]

    def _close_commands(self) -> None:
        for command in self._commands:
            command.close()
