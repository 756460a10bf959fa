"""Agents on their framework's default settings: no URL, key or API is named."""


async def openai_agents(system_prompt, task, tools, execute_tool):
    from agents import Agent, FunctionTool, Runner

    def wrapped(name, description, parameters):
        return FunctionTool(name, description, parameters, lambda _, text: execute_tool(name, text))

    own = [wrapped(**tool["function"]) for tool in tools]
    result = await Runner.run(Agent(name="Assistant", instructions=system_prompt, tools=own), task)
    return result.final_output


def pydantic_ai(system_prompt, task, tools, execute_tool):
    from pydantic_ai import Agent, Tool

    def wrapped(name, description, parameters):
        return Tool.from_schema(
            lambda **given: execute_tool(name, given), name, description, parameters
        )

    own = [wrapped(**tool["function"]) for tool in tools]
    return Agent("openai:gpt-5", instructions=system_prompt, tools=own).run_sync(task).output


def langchain(system_prompt, task, tools, execute_tool):
    from langchain.agents import create_agent
    from langchain_core.tools import StructuredTool

    def wrapped(name, description, parameters):
        return StructuredTool(
            name=name,
            description=description,
            args_schema=parameters,
            func=lambda **given: execute_tool(name, given),
        )

    own = [wrapped(**tool["function"]) for tool in tools]
    agent = create_agent("openai:gpt-5", own, system_prompt=system_prompt)
    return agent.invoke({"messages": [("user", task)]})["messages"][-1].text
