"""A session's timeline. The `stockade` program reads and undoes it, so these work after the session's end too."""

import json
import os
from collections.abc import Mapping, Sequence

from . import _cli
from ._errors import ConflictError, StockadeError
from ._types import Checkpoint, StrPath, UndoResult


def checkpoint(session: _cli.Session, message: str | None) -> str:
    return _run(session, "checkpoint", {"message": message}, ()).decode().strip()


def timeline(session: _cli.Session, path: StrPath | None) -> list[Checkpoint]:
    output = _run(session, "timeline", {"json": True, "path": path and os.fspath(path)}, ())
    return [
        Checkpoint(row["checkpoint"], row["time"], row["message"], tuple(row["commands"]), tuple(row["paths"]))
        for row in map(json.loads, output.splitlines())
    ]


def diff(session: _cli.Session, paths: Sequence[StrPath], since: float | None, start: str | None) -> str:
    return _run(session, "diff", {"since": _age(since), "from": start}, paths).decode(errors="replace")


def undo(
    session: _cli.Session, paths: Sequence[StrPath], since: float | None, to: str | None, dry_run: bool, force: bool
) -> UndoResult:
    flags = {"json": True, "since": _age(since), "to": to, "dry-run": dry_run, "yes": force}
    done = json.loads(_run(session, "undo", flags, paths))
    return UndoResult(
        paths=tuple(entry["path"] for entry in done["paths"]),
        conflicts=tuple(entry["path"] for entry in done["paths"] if entry["conflict"]),
        left=tuple(done["left"]),
    )


def _age(seconds: float | None) -> str | None:
    return None if seconds is None else f"{round(seconds * 1000)}ms"


def _run(session: _cli.Session, command: str, flags: Mapping[str, object], paths: Sequence[StrPath]) -> bytes:
    given = {flag: value for flag, value in flags.items() if value is not None and value is not False}
    words = [f"--{flag}" if value is True else f"--{flag}={value}" for flag, value in given.items()]
    arguments = [command, *words, "--", session.id, *(os.fspath(path) for path in _cli.listed(paths))]
    output, _ = _cli.run(arguments, {**session.host, "workspace": session.workspace}, StockadeError, ConflictError)
    return output
