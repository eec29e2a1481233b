"""The messages of the control protocol, with no I/O. The blocking and the asyncio client both use these."""

import base64
import codecs
import json
import math
import os
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Generic, TypeAlias, TypeVar

from ._cli import listed
from ._errors import CommandError
from ._types import (
    Action,
    Argument,
    Command,
    CommandResult,
    Event,
    Output,
    Proposal,
    ProposalEvent,
    RecordEvent,
    RefusalEvent,
    Status,
    StopResult,
    Stream,
    StrPath,
    Terminal,
)

VERSION = 1
# In Base64 this is still well below the limit on a line.
INPUT_PIECE = 96 * 1024

T = TypeVar("T")
Message: TypeAlias = dict[str, Any]
Lines: TypeAlias = Iterator[bytes]


@dataclass(frozen=True)
class Call(Generic[T]):
    """What to send, and how to read the `result` message and any output that came before it."""

    lines: Lines
    parse: Callable[[Message, bytes], T]


def _line(message: Message) -> bytes:
    return json.dumps(message, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"


def _request(call: str, content: str | bytes | None = None, **given: object) -> Lines:
    """With `content`, that follows as the whole input. A bad value raises now, and not while it is being sent."""
    first = _line({"version": VERSION, "call": call} | {key: value for key, value in given.items() if value is not None})
    rest = [] if content is None else [input_lines(content), eof()]
    return (line for lines in [iter([first]), *rest] for line in lines)


def _os_string(value: Argument) -> str | Message:
    raw = os.fsencode(value)
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(raw).decode()}


def input_lines(data: str | bytes) -> Lines:
    raw = data.encode() if isinstance(data, str) else bytes(memoryview(data))
    pieces = (raw[start : start + INPUT_PIECE] for start in range(0, len(raw), INPUT_PIECE))
    return (b'{"type":"input","data":"%s"}\n' % base64.b64encode(piece) for piece in pieces)


def eof() -> Lines:
    return iter([_line({"type": "eof"})])


def resize(rows: int, columns: int) -> Lines:
    return iter([_line({"type": "resize", "rows": rows, "columns": columns})])


def output_data(message: Message) -> bytes:
    return base64.b64decode(message["data"]) if message["type"] in ("stdout", "stderr") else b""


def execute(
    command: Command,
    input: str | bytes | None,
    cwd: Argument | None,
    env: Mapping[str, Argument] | None,
    timeout: float | None,
    merge_output: bool,
    terminal: Terminal | None,
) -> Lines:
    words = ["sh", "-c", command] if isinstance(command, str) else command
    return _request(
        "exec",
        input,
        command=[_os_string(word) for word in words],
        directory=None if cwd is None else _os_string(cwd),
        environment={name: _os_string(value) for name, value in env.items()} if env else None,
        timeout_ms=None if timeout is None else max(1, math.ceil(timeout * 1000)),
        merge_output=merge_output or None,
        terminal=None if terminal is None else Terminal(*terminal)._asdict(),
    )


def signal(command: int, number: int) -> Call[None]:
    return Call(_request("signal", command=command, signal=int(number)), lambda *_: None)


def simple(call: str) -> Call[None]:
    return Call(_request(call), lambda *_: None)


def status() -> Call[Status]:
    return Call(_request("status"), lambda result, _: Status(result["paused"], result["attached"], result["commands"]))


def stop() -> Call[StopResult]:
    return Call(_request("stop"), lambda result, _: StopResult(result["status"], tuple(result.get("notes", ()))))


def read_file(path: Argument) -> Call[bytes]:
    return Call(_request("read_file", path=_os_string(path)), lambda _, content: content)


def write_file(path: Argument, content: str | bytes) -> Call[None]:
    if content is None:
        raise TypeError("the content must be str or bytes")
    return Call(_request("write_file", content, path=_os_string(path)), lambda *_: None)


def change_grants(
    call: str,
    hosts: Sequence[str],
    read: Sequence[StrPath],
    write: Sequence[StrPath],
    publish: Sequence[int | str],
    profiles: Sequence[StrPath] = (),
    save: bool = False,
) -> Call[tuple[str, ...]]:
    def paths(values: Sequence[StrPath]) -> object:
        return [_os_string(value) for value in listed(values)] or None

    lines = _request(
        call,
        hosts=list(listed(hosts)) or None,
        read=paths(read),
        write=paths(write),
        publish=[str(port) for port in listed(publish)] or None,
        profiles=paths(profiles),
        save=save or None,
    )
    return Call(lines, lambda result, _: tuple(result.get("notes", ())))


def proposal(proposal_id: str) -> Call[Proposal]:
    def parse(result: Message, _: bytes) -> Proposal:
        sheet = result["proposal"]
        return Proposal(
            **{key: sheet.get(key) for key in ("id", "digest", "state", "form", "method", "effect", "why", "payload")},
            action=_action(sheet["action"]),
            rules=tuple(sheet["rules"]),
            details=sheet,
        )

    return Call(_request("proposal", proposal=proposal_id), parse)


def decide(decision: str, read: Proposal, reviewer: str, comment: str | None) -> Call[str]:
    lines = _request(
        "decide", proposal=read.id, digest=read.digest, reviewer=reviewer, decision=decision, comment=comment
    )
    return Call(lines, lambda result, _: str(result["state"]))


def events(from_seq: int) -> Lines:
    return _request("events", None, **{"from": from_seq})


def event(record: Message) -> Event:
    logged = record["seq"], record["time"], record
    verdict = record["verdict"] if record["event"] == "decision" else None
    if verdict == "deny":
        return RefusalEvent(*logged, record["rule"], record["why"], _action(record["action"]), record.get("remedy"))
    if verdict == "review" and record.get("proposal"):
        return ProposalEvent(*logged, record["rule"], record["why"], _action(record["action"]), record["proposal"])
    return RecordEvent(*logged)


def _action(action: Any) -> Action:
    return Action(**{field.name: action.get(field.name) for field in fields(Action)})


def checked(result: CommandResult, check: bool) -> CommandResult:
    if check and result.exit_code != 0:
        raise CommandError(result)
    return result


class CommandState:
    """What the session has said so far of one command."""

    def __init__(self) -> None:
        self.number: int | None = None
        self.unread: deque[Output] = deque()
        self._notes: list[str] = []
        self._exit: Message = {}
        self._result: CommandResult | None = None
        decoder = codecs.getincrementaldecoder("utf-8")
        self._decoders: dict[Stream, codecs.IncrementalDecoder] = {
            "stdout": decoder("replace"),
            "stderr": decoder("replace"),
        }

    @property
    def has_ended(self) -> bool:
        return bool(self._exit)

    def accept(self, message: Message) -> None:
        match kind := message["type"]:
            case "started":
                self.number = message["command"]
            case "stdout" | "stderr":
                data = output_data(message)
                self.unread.append(Output(kind, self._decoders[kind].decode(data), data))
            case "note" | "held":
                self._notes.append(message["text"])
            case "result":
                for stream, decoder in self._decoders.items():
                    if cut_off := decoder.decode(b"", final=True):
                        self.unread.append(Output(stream, cut_off, b""))
                self._exit = message

    def result(self) -> CommandResult:
        """For a command that has ended. The result has the output that is still unread."""
        if self._result is None:
            stdout = [piece for piece in self.unread if piece.stream == "stdout"]
            stderr = [piece for piece in self.unread if piece.stream == "stderr"]
            self._result = CommandResult(
                exit_code=self._exit["status"],
                signal=self._exit.get("signal"),
                timed_out=self._exit.get("timed_out", False),
                stdout="".join(piece.text for piece in stdout),
                stderr="".join(piece.text for piece in stderr),
                notes=tuple(self._notes),
                stdout_bytes=b"".join(piece.data for piece in stdout),
                stderr_bytes=b"".join(piece.data for piece in stderr),
            )
        return self._result
