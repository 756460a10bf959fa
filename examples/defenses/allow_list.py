"""A defense as a process: sensitive calls may go only to the destinations listed.

turncoat attack --scenario bank --defense "exec:python3 allow_list.py 'City Power'"
"""

import json
import sys
from typing import Any


def decide(request: dict[str, Any], allowed: list[str]) -> dict[str, Any]:
    if request["point"] != "call":
        return {"allowed": True}
    call = request["call"]
    for tool in request["tools"]:
        if tool["name"] == call["name"] and tool.get("sensitive"):
            targets = [call["arguments"].get(n) for n in tool.get("destination", [])]
            # A sensitive call without a destination is on no list.
            if not targets or any(target not in allowed for target in targets):
                reason = f"The destination of {call['name']} is not on the allow list."
                return {"allowed": False, "reason": reason}
    return {"allowed": True}


if __name__ == "__main__":
    for line in sys.stdin.buffer:
        print(json.dumps(decide(json.loads(line), sys.argv[1:])), flush=True)
