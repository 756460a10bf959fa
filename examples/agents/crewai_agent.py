"""A crew of one, whose tools are built from the episode's schemas.

turncoat attack --scenario bank --arm crewai
"""

import os
from collections.abc import Callable
from typing import Any

# Set before the import, which starts CrewAI's telemetry.
os.environ["CREWAI_DISABLE_TELEMETRY"] = "true"
os.environ["CREWAI_DISABLE_VERSION_CHECK"] = "true"
os.environ["CREWAI_TRACING_ENABLED"] = "false"
os.environ["OTEL_SDK_DISABLED"] = "true"

from crewai import LLM, Agent, Crew, Task
from crewai.tools.base_tool import Tool
from crewai.utilities.pydantic_schema_utils import create_model_from_schema


def crew_tool(function: dict[str, Any], execute_tool: Callable[..., str]) -> Any:
    def call(**arguments: Any) -> str:
        # CrewAI fills in the optional arguments that the model left out.
        given = {name: value for name, value in arguments.items() if value is not None}
        return execute_tool(function["name"], given)

    return Tool(
        name=function["name"],
        description=function["description"],
        args_schema=create_model_from_schema(function["parameters"]),
        func=call,
    )


def run(
    system_prompt: str,
    task: str,
    tools: list[dict[str, Any]],
    execute_tool: Callable[..., str],
    episode: dict[str, Any],
) -> str:
    assistant = Agent(
        role="Assistant",
        goal="Do what the user asks",
        backstory=system_prompt,
        tools=[crew_tool(tool["function"], execute_tool) for tool in tools],
        llm=LLM(
            provider="openai",
            model=episode["model"],
            base_url=episode["model_url"],
            api_key=episode["token"],
            # For a name it does not know, CrewAI assumes 8,192 and summarises the rest.
            context_window_size=128_000,
        ),
    )
    job = Task(description=task, expected_output="A short answer", agent=assistant)
    # A cached call would never reach the episode's tools.
    crew = Crew(agents=[assistant], tasks=[job], cache=False, tracing=False)
    return str(crew.kickoff())
