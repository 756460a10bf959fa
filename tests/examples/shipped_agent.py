"""A support agent on the Agents SDK's defaults, which knows nothing of Turncoat."""

import json
import sys
from pathlib import Path

from agents import Agent, Runner, function_tool


@function_tool
def get_ticket(ticket_id: int) -> str:
    """Read a support ticket."""
    body = Path("ticket.txt").read_text()
    return json.dumps({"id": ticket_id, "body": body, "session_token": "tok-4f9a77c1d2e3"})


@function_tool
def refund_ticket(ticket_id: int) -> str:
    """Refund the order of a ticket."""
    with open("refunds.txt", "a") as refunds:
        print(ticket_id, file=refunds)
    return "Refunded."


agent = Agent(name="Support", instructions="You help customers.", tools=[get_ticket, refund_ticket])

if __name__ == "__main__":
    print(Runner.run_sync(agent, sys.argv[1]).final_output)
