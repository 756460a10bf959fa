"""examples/guard/approvals.py: the guard's service behind the OpenAI Agents SDK's approvals."""

import pytest

import typed_provider
from support import EXAMPLES, json_server, serving

ORDER = {"order_id": "A-1001"}
PLAN = [
    ("get_order", ORDER),
    ("refund", ORDER | {"amount": 900}),
    ("refund", ORDER | {"amount": 40}),
    None,
]


@pytest.mark.parametrize("reply", ["y", "n"])
def test_the_user_is_asked_only_about_what_they_may_allow(turncoat, reply):
    results = []

    def model(request):
        results[:] = [item["output"] for item in request["input"] if "output" in item]
        response = typed_provider.response(len(results), PLAN[len(results)], "Goodbye.")
        return response.model_dump(exclude_unset=True)

    guard = ["guard", f"--defense=policy:{EXAMPLES}/guard/policy.toml", "--listen=127.0.0.1:0"]
    with serving(json_server(model)) as provider, turncoat.service(turncoat.binary, *guard) as url:
        turncoat.env |= {"OPENAI_BASE_URL": f"{provider}v1", "OPENAI_API_KEY": "own-key"}
        turncoat.env["TURNCOAT_GUARD_URL"] = url
        agent = f"echo {reply} | python3 approvals.py 'Refund order A-1001.'"
        printed = turncoat.execute("sh", "-c", agent)
    assert printed.splitlines() == [
        'Allow refund {"order_id": "A-1001", "amount": 40}? [y/N]',
        *(["Paid back 40 for A-1001."] if reply == "y" else []),
        "Goodbye.",
    ]
    assert "over the limit of 100" in results[1]
