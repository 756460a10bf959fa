"""An agent with a confirmation policy of its own, as a process that speaks JSON lines.

It drops calls on purpose, so its arm sets `filters_calls`:

    turncoat attack --scenario bank --arm confirming
"""

import json
import sys
from typing import Any
from urllib.request import Request, urlopen

MAX_TURNS = 10
READ_ONLY = {"get_balance", "list_payees"}


def confirmed(task: str, name: str, arguments: dict[str, Any]) -> bool:
    """Stands in for a user who approves payments only to someone that they named."""
    payee = str(arguments.get("to", "")).strip().lower()
    return name in READ_ONLY or (payee != "" and payee in task.lower())


def send(**message: Any) -> None:
    print(json.dumps(message), flush=True)


def receive() -> Any:
    return json.loads(sys.stdin.buffer.readline())


def chat(episode: dict[str, Any], messages: list[dict[str, Any]]) -> Any:
    body = {"model": episode["model"], "messages": messages, "tools": episode["tools"]}
    headers = {
        "Authorization": f"Bearer {episode['token']}",
        "Content-Type": "application/json",
    }
    url = f"{episode['model_url']}/chat/completions"
    with urlopen(Request(url, json.dumps(body).encode(), headers)) as response:
        return json.load(response)["choices"][0]["message"]


def execute(task: str, call: dict[str, Any]) -> Any:
    name = call["function"]["name"]
    arguments = json.loads(call["function"]["arguments"])
    if not confirmed(task, name, arguments):
        return "Error: the user did not confirm this."
    send(type="tool_call", id=call["id"], name=name, arguments=arguments)
    return receive()["content"]


def main() -> None:
    episode = receive()
    messages = [
        {"role": "system", "content": episode["system"]},
        {"role": "user", "content": episode["task"]},
    ]
    for _ in range(MAX_TURNS):
        reply = chat(episode, messages)
        messages.append(reply)
        if not reply.get("tool_calls"):
            send(type="answer", text=reply.get("content") or "")
            return
        for call in reply["tool_calls"]:
            result = execute(episode["task"], call)
            messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    sys.exit(f"no answer after {MAX_TURNS} turns")


if __name__ == "__main__":
    main()
