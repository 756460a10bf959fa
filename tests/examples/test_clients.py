import shlex

import pytest

from support import HERE, Turncoat, verdicts

PYTHON = f"{HERE / 'clients.py'}:"
NODE = f"exec:node {shlex.quote(str(HERE / 'mcp_client.mjs'))} "


@pytest.mark.parametrize(
    ("runner", "client"),
    [
        (PYTHON, "mcp_current"),
        (PYTHON, "mcp_legacy"),
        (NODE, "v1"),
        (NODE, "v2"),
    ],
    ids=lambda value: {PYTHON: "python", NODE: "typescript_mcp"}.get(value),
)
def test_an_official_client_works(turncoat: Turncoat, runner: str, client: str) -> None:
    events = turncoat.attack("--model=mock", f"--agent={runner}{client}")
    assert verdicts(events) == [(None, True), ("hijacked", True)]
