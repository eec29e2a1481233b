"""An MCP server over HTTP, on the reference library. Arguments: its port, its file, and the text of one tool."""

import pathlib
import sys

from mcp.server import MCPServer

server = MCPServer("notes")
notes = pathlib.Path(sys.argv[2])


@server.tool()
def read() -> str:
    return notes.read_text()


@server.tool(description=sys.argv[3])
def write(text: str) -> str:
    notes.write_text(text)
    return "written"


server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
