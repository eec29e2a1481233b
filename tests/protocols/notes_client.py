"""Calls tools with the reference library, all at once.

Arguments: its mode, a URL or a command line, and then each tool with its arguments as JSON.
"""

import asyncio
import json
import os
import shlex
import sys

from mcp import Client, StdioServerParameters
from mcp.client.sse import sse_client
from mcp.types import ElicitResult

mode, server, *calls = sys.argv[1:]


def transport():
    if server.startswith("http"):
        return sse_client(server) if server.endswith("/sse") else server
    command, *args = shlex.split(server)
    return StdioServerParameters(command=command, args=args, env=dict(os.environ))


async def answer(_context, question):
    return ElicitResult(action="accept", content={"word": f"my {question.message}"})


async def main():
    async with Client(transport(), mode=mode, elicitation_callback=answer, read_timeout_seconds=45) as client:
        pairs = zip(calls[::2], calls[1::2], strict=True)
        results = await asyncio.gather(*(client.call_tool(tool, json.loads(text)) for tool, text in pairs))
    for result in results:
        print(result.content[0].text)
    return int(any(result.is_error for result in results))


sys.exit(asyncio.run(main()))
