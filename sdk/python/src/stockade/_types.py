"""The values that a sandbox takes and returns."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias

StrPath: TypeAlias = str | os.PathLike[str]
Argument: TypeAlias = StrPath | bytes
# A string is a script for `sh -c`.
Command: TypeAlias = str | Sequence[Argument]
Stream: TypeAlias = Literal["stdout", "stderr"]


class Terminal(NamedTuple):
    """The size of a command's own terminal."""

    rows: int = 24
    columns: int = 80


@dataclass(frozen=True)
class SandboxInfo:
    """A running session, as `stockade ps` lists it."""

    id: str
    name: str | None
    workspace: str
    socket: str
    started: str
    command: tuple[str, ...]
    paused: bool


@dataclass(frozen=True)
class Status:
    """`commands` counts those that are running beside the session's first."""

    paused: bool
    attached: bool
    commands: int


@dataclass(frozen=True)
class StopResult:
    """The session's exit status, and what Stockade had to say as it ended."""

    exit_code: int
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Checkpoint:
    """A moment that `undo` can go back to, with the commands and the changed paths that followed it."""

    id: str
    time: str
    message: str | None
    commands: tuple[str, ...]
    paths: tuple[str, ...]


@dataclass(frozen=True)
class UndoResult:
    """`conflicts` are those of `paths` that held someone else's work. What is `left` stays as it was."""

    paths: tuple[str, ...]
    conflicts: tuple[str, ...]
    left: tuple[str, ...]


@dataclass(frozen=True)
class Output:
    """A piece of a command's output. A character that is split between two pieces is in the `text` of the second."""

    stream: Stream
    text: str
    data: bytes


@dataclass(frozen=True)
class CommandResult:
    """How a command ended.

    `exit_code` is the command's own, 128 plus a signal, 124 after the time limit, 126 if the command was refused or
    cannot run, and 127 if it was not found. `notes` are Stockade's own messages, such as why it could not start.
    """

    exit_code: int
    signal: int | None
    timed_out: bool
    stdout: str
    stderr: str
    notes: tuple[str, ...]
    stdout_bytes: bytes = field(repr=False)
    stderr_bytes: bytes = field(repr=False)


@dataclass(frozen=True)
class Action:
    """What a call does, as the rules see it."""

    verb: str
    kind: str
    resource: str
    environment: str
    branch: str | None
    reversible: bool
    own: bool
    tier: int


@dataclass(frozen=True)
class _Logged:
    seq: int
    time: str
    record: Mapping[str, Any] = field(repr=False)


@dataclass(frozen=True)
class RefusalEvent(_Logged):
    """A rule denied an action. `remedy` says what would let it through."""

    rule: str
    why: str
    action: Action
    remedy: str | None
    type: Literal["refusal"] = field(default="refusal", repr=False)


@dataclass(frozen=True)
class ProposalEvent(_Logged):
    """A call needs review. A retry of that call gives another event with the same `proposal_id`."""

    rule: str
    why: str
    action: Action
    proposal_id: str
    type: Literal["proposal"] = field(default="proposal", repr=False)


@dataclass(frozen=True)
class RecordEvent(_Logged):
    """Any other record of the log."""

    type: Literal["record"] = field(default="record", repr=False)


Event: TypeAlias = RefusalEvent | ProposalEvent | RecordEvent


@dataclass(frozen=True)
class Proposal:
    """A call that needs review. The sandbox wrote its `payload`. `details` is all that `review show --json` prints."""

    id: str
    digest: str
    state: str
    form: str
    method: str | None
    action: Action
    effect: str
    why: str
    rules: tuple[str, ...]
    payload: Mapping[str, Any] | None
    details: Mapping[str, Any] = field(repr=False)
