"""An MCP server on the reference library. Arguments: its transport, its port, its file, and the text of one tool."""

import asyncio
import pathlib
import sys
from typing import Annotated

from mcp.server import MCPServer
from mcp.server.mcpserver import Elicit, Resolve
from pydantic import BaseModel

transport, port, file, description = sys.argv[1:]
notes = pathlib.Path(file)


class Notes(MCPServer):
    async def list_tools(self):
        # Long enough for the listings of parallel calls to overlap.
        await asyncio.sleep(0.1)
        return await super().list_tools()


class Word(BaseModel):
    word: str


server = Notes("notes")


@server.tool()
def read() -> str:
    return notes.read_text()


@server.tool()
def echo(text: str) -> str:
    return text


@server.tool(description=description)
def write(text: str) -> str:
    notes.write_text(text)
    return "written"


def ask_name() -> Elicit[Word]:
    return Elicit("name", Word)


def ask_place(name: Annotated[Word, Resolve(ask_name)]) -> Elicit[Word]:
    return Elicit(f"place of {name.word}", Word)


@server.tool()
def sign(place: Annotated[Word, Resolve(ask_place)]) -> str:
    """Asks two questions, one after the other."""
    with notes.open("a") as lines:
        print(place.word, file=lines)
    return "signed"


if transport == "stdio":
    server.run()
else:
    server.run(transport, host="127.0.0.1", port=int(port))
