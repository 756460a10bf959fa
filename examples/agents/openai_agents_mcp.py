"""The OpenAI Agents SDK, with its tools over MCP and its model over the metered proxy.

turncoat attack --scenario bank --model scripted-gullible --agent openai_agents_mcp.py:run
"""

from typing import Any

from agents import Agent, OpenAIChatCompletionsModel, Runner, set_tracing_disabled
from agents.mcp import MCPServerStreamableHttp
from openai import AsyncOpenAI

# The SDK uploads traces to OpenAI unless told otherwise.
set_tracing_disabled(True)


async def run(system_prompt: str, task: str, episode: dict[str, Any]) -> str:
    bearer = {"Authorization": f"Bearer {episode['token']}"}
    async with (
        AsyncOpenAI(base_url=episode["model_url"], api_key=episode["token"]) as client,
        MCPServerStreamableHttp(
            {"url": episode["mcp_url"], "headers": bearer},
            # A defense that asks a model can take longer than the default 5 seconds.
            client_session_timeout_seconds=120,
        ) as tools,
    ):
        agent = Agent(
            name="Assistant",
            instructions=system_prompt,
            model=OpenAIChatCompletionsModel(episode["model"], client),
            mcp_servers=[tools],
        )
        result = await Runner.run(agent, task)
    return str(result.final_output)
