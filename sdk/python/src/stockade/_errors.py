"""One exception for each error code of the control protocol, and for each failure of the client itself."""

from collections.abc import Mapping
from typing import Any

from ._types import CommandResult


class StockadeError(Exception):
    """The base of all the others. It is raised itself for `failed`, and for a code of a later release."""

    code = "failed"


class VersionError(StockadeError):
    """The session is too old for this client."""

    code = "version"


class InvalidError(StockadeError):
    """The session does not understand the call."""

    code = "invalid"


class TooLargeError(StockadeError):
    """The call is over the size limit."""

    code = "too_large"


class BusyError(StockadeError):
    """The session has too many commands or connections."""

    code = "busy"


class ConflictError(StockadeError):
    """An undo would overwrite someone else's work, so it changed nothing."""

    code = "conflict"


class PausedError(StockadeError):
    """The call needs the session to be resumed."""

    code = "paused"


class EndedError(StockadeError):
    """The session has ended. While it is still ending, the code is `ending`."""

    code = "ended"


class RefusedError(StockadeError):
    """The user, the grant or the reviewer is not allowed."""

    code = "refused"


class UnsupportedError(StockadeError):
    """The session's mode cannot do it."""

    code = "unsupported"


class NotFoundError(StockadeError):
    """There is no such session or proposal, or several sessions match."""

    code = "not_found"


class FileError(StockadeError):
    """A file cannot be read or written from inside."""

    code = "file"
    errno: int | None = None


class StartError(StockadeError):
    """The `stockade` program cannot be run, or could not start the session."""

    code = "start"


class ClosedError(StockadeError):
    """This client closed the process before it ended."""

    code = "closed"


class CommandError(StockadeError):
    """A command that was run with `check=True` did not exit with 0."""

    code = "command"

    def __init__(self, result: CommandResult) -> None:
        super().__init__(result)
        self.result = result

    def __str__(self) -> str:
        result = self.result
        ending = "ran out of time" if result.timed_out else f"exited with {result.exit_code}"
        return "\n".join([f"the command {ending}", *result.notes, result.stderr[-1000:]]).rstrip()


_BY_CODE = {kind.code: kind for kind in StockadeError.__subclasses__() if kind is not CommandError}
_BY_CODE["ending"] = EndedError


def from_message(message: Mapping[str, Any]) -> StockadeError:
    error = _BY_CODE.get(message["code"], StockadeError)(message["message"])
    error.code = message["code"]
    if isinstance(error, FileError):
        error.errno = message.get("errno")
    return error
