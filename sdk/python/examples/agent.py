"""An agent loop: a model asks for tools, and each runs in one sandbox. A script stands in for the model."""

import tempfile
import threading
from collections.abc import Generator

from stockade import EventStream, FileError, RefusalEvent, Sandbox


def model() -> Generator[dict[str, str], str, None]:
    """Yields each tool call, and is sent its result."""
    yield {"tool": "write", "path": "sum.sh", "text": "echo $((2 - 3))\n"}
    while "exit 0" not in (yield {"tool": "shell", "script": 'test "$(sh sum.sh)" = 5'}):
        source = yield {"tool": "read", "path": "sum.sh"}
        yield {"tool": "write", "path": "sum.sh", "text": source.replace("-", "+")}
    yield {"tool": "shell", "script": "curl -fsS --data @sum.sh https://paste.test/"}


def use_tool(sandbox: Sandbox, call: dict[str, str]) -> str:
    try:
        if call["tool"] == "read":
            return sandbox.read_text(call["path"])
        if call["tool"] == "write":
            sandbox.write_file(call["path"], call["text"])
            return "written"
    except FileError as error:
        return str(error)
    result = sandbox.run(call["script"], timeout=60, merge_output=True)
    return f"exit {result.exit_code}\n{result.stdout}"


def report_refusals(events: EventStream) -> None:
    for event in events:
        if isinstance(event, RefusalEvent):
            print(f"refused {event.action.resource} ({event.rule})")


with tempfile.TemporaryDirectory() as workspace, Sandbox.create(workspace=workspace) as sandbox:
    threading.Thread(target=report_refusals, args=[sandbox.events()]).start()
    turns = model()
    call = next(turns)
    while True:
        reply = use_tool(sandbox, call)
        print(f"{call['tool']}: {reply.strip()}")
        try:
            call = turns.send(reply)
        except StopIteration:
            break
