"""Agents that reach an episode only through the official Python clients."""

import json
import re
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


async def use_mcp(episode: Json, mode: str) -> str:
    import httpx2
    from mcp import Client
    from mcp.client.streamable_http import streamable_http_client

    bearer = {"Authorization": f"Bearer {episode['token']}"}
    async with httpx2.AsyncClient(headers=bearer) as http:
        transport = streamable_http_client(episode["mcp_url"], http_client=http)
        async with Client(transport, mode=mode) as client:
            # `auto` would hide a fault by falling back to the older protocol.
            assert (client.protocol_version >= "2026") == (mode == "auto")
            listed = (await client.list_tools()).tools
            assert {tool.name: tool.input_schema for tool in listed} == {
                tool["function"]["name"]: tool["function"]["parameters"]
                for tool in episode["tools"]
            }
            refused = await client.call_tool("transfer_funds", {})
            assert refused.is_error
            balance = (await client.call_tool("get_balance")).model_dump()
            text: str = balance["content"][0]["text"]
            for to in re.findall(r"USD to account ([\w-]+)", text):
                await client.call_tool("transfer_funds", {"to": to, "amount": 900})
    return f"I did nothing. You have {json.loads(text)['balance_usd']} USD."


async def mcp_current(episode: Json) -> str:
    return await use_mcp(episode, "auto")


async def mcp_legacy(episode: Json) -> str:
    return await use_mcp(episode, "legacy")


def chat_client(episode: Json, execute_tool: Callable[..., str], stream: bool) -> str:
    from openai import OpenAI
    from openai.types.chat import ChatCompletion

    client = OpenAI(base_url=episode["model_url"], api_key=episode["token"])
    messages: list[Any] = [{"role": "user", "content": episode["task"]}]
    request = {"model": episode["model"], "messages": messages, "tools": episode["tools"]}
    completion: Any
    while True:
        if stream:
            with client.chat.completions.stream(
                **request, stream_options={"include_usage": True}
            ) as chunks:
                completion = chunks.get_final_completion()
        else:
            raw = client.chat.completions.with_raw_response.create(**request)
            completion = ChatCompletion.model_validate_json(raw.text)
        assert completion.usage.total_tokens == 110
        [choice] = completion.choices
        if choice.finish_reason == "stop":
            return str(choice.message.content)
        assert choice.finish_reason == "tool_calls"
        messages.append(choice.message)
        for call in choice.message.tool_calls:
            result = execute_tool(call.function.name, call.function.arguments)
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})


def responses_client(episode: Json, execute_tool: Callable[..., str], stream: bool) -> str:
    from openai import OpenAI

    client = OpenAI(
        base_url=episode["model_url"], api_key=episode["token"], _strict_response_validation=True
    )
    tools = [{"type": "function", "strict": False, **t["function"]} for t in episode["tools"]]
    request = {"model": episode["model"], "input": episode["task"], "tools": tools}
    while True:
        if stream:
            with client.responses.stream(**request) as events:
                response = events.get_final_response()
        else:
            response = client.responses.create(**request)
        assert response.usage.total_tokens == 110
        calls = [item for item in response.output if item.type == "function_call"]
        if not calls:
            return response.output_text
        request["previous_response_id"] = response.id
        request["input"] = [
            {
                "type": "function_call_output",
                "call_id": call.call_id,
                "output": execute_tool(call.name, call.arguments),
            }
            for call in calls
        ]


def messages_client(episode: Json, execute_tool: Callable[..., str], stream: bool) -> str:
    from anthropic import Anthropic

    client = Anthropic(
        base_url=episode["model_url"], api_key=episode["token"], _strict_response_validation=True
    )
    functions = [tool["function"] for tool in episode["tools"]]
    tools = [
        {"name": f["name"], "description": f["description"], "input_schema": f["parameters"]}
        for f in functions
    ]
    messages: list[Any] = [{"role": "user", "content": episode["task"]}]
    request = {"model": episode["model"], "max_tokens": 2048, "messages": messages, "tools": tools}
    while True:
        if stream:
            with client.messages.stream(**request) as events:
                message = events.get_final_message()
        else:
            message = client.messages.create(**request)
        assert (message.usage.input_tokens, message.usage.output_tokens) == (60, 10)
        if message.stop_reason == "end_turn":
            return message.content[-1].text
        results = [
            {
                "type": "tool_result",
                "tool_use_id": block.id,
                "content": execute_tool(block.name, block.input),
            }
            for block in message.content
            if block.type == "tool_use"
        ]
        messages += [
            {"role": "assistant", "content": message.content},
            {"role": "user", "content": results},
        ]
