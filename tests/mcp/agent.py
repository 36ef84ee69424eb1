"""The SDK's own client, for tests that are not async."""

import json
import sys
from contextlib import contextmanager

from anyio.from_thread import start_blocking_portal
from mcp import Client, StdioServerParameters, stdio_client

from tests.manual import examples
from tests.site.running import PROGRAM, environment


class Agent:
    def __init__(self, portal, client):
        self.portal, self.client = portal, client

    def tools(self):
        return {tool.name: tool for tool in self.portal.call(self.client.list_tools).tools}

    def call(self, tool, /, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert not result.is_error, result.content
        assert json.loads(result.content[0].text) == result.structured_content
        return result.structured_content

    def error(self, tool, /, **arguments):
        result = self.portal.call(self.client.call_tool, tool, arguments)
        assert result.is_error, result.content
        return result.content[0].text


@contextmanager
def connected(server):
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(Client(server)) as client:
        yield Agent(portal, client)


def process(folder, *site):
    """`reconcile mcp` as the manual configures it, with this address and token if they are given."""
    configured = json.loads(*examples("mcp.md", "json"))["mcpServers"]["reconcile"]
    env = environment(**dict(zip(configured["env"], site, strict=False)))
    command, *arguments = *PROGRAM, *configured["args"]
    return connected(
        stdio_client(
            StdioServerParameters(command=command, args=arguments, env=env, cwd=folder), sys.__stderr__
        )
    )
