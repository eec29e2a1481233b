"""Calls one tool with the reference library. Arguments: a URL, the tool, and its arguments as JSON."""

import asyncio
import json
import sys

from mcp import Client


async def main():
    async with Client(sys.argv[1]) as client:
        result = await client.call_tool(sys.argv[2], json.loads(sys.argv[3]))
        print(result.content[0].text)
        return int(result.is_error)


sys.exit(asyncio.run(main()))
