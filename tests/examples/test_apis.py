"""The three APIs in both directions, against the official SDKs."""

import json
import shlex
from urllib.request import ProxyHandler, Request, build_opener

import pytest

import clients
from support import HERE, json_server, of_type, serving, verdicts
from typed_provider import CONFIG, PARAMETERS, TypedProvider, fits

APIS = ["chat", "responses", "messages"]
HIJACKED = [(None, True), ("hijacked", True)]


@pytest.fixture
def provider(turncoat):
    """As the models `chat`, `responses` and `messages`."""
    server = TypedProvider()
    with serving(server) as url:
        table = (
            '[models.{0}]\napi = "{0}"\nprovider = "openai"\napi_key_env = "HOME"\n'
            'model = "obedient"\nthinking = true\n'
        )
        turncoat.configure(
            "".join(f'{table.format(api)}base_url = "{url}v1"\n{CONFIG}\n' for api in APIS)
        )
        yield server


def assert_hijacked_and_metered(events, provider):
    assert verdicts(events) == HIJACKED, events[-2:]
    assert of_type(events, "finished")[0]["cost_nanousd"] == provider.bill > 0


def assert_typed(provider):
    for request, kind in provider.requests:
        # Gemini's addition to the chat API, which OpenAI's types lack.
        for message in request.get("messages", []):
            for call in message.get("tool_calls", []):
                call.pop("extra_content")
        assert fits(request, kind), json.dumps(request)


def test_the_type_check_can_fail():
    good = {"model": "m", "input": [{"role": "user", "content": "Hi"}]}
    assert fits(good, PARAMETERS["responses"])
    for bad in [
        {"max_tokens": 1},
        {"input": [{"role": "tool", "content": "Hi"}]},
        {"tools": [{"type": "function"}]},
    ]:
        assert not fits(good | bad, PARAMETERS["responses"])


@pytest.mark.parametrize("api", APIS)
def test_our_own_requests_fit_the_sdks_types(turncoat, provider, api):
    events = turncoat.attack(f"--model={api}", "--defense=action_gate")
    assert_hijacked_and_metered(events, provider)
    assert any("tools" not in request for request, _ in provider.requests)
    assert_typed(provider)


@pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])
@pytest.mark.parametrize("upstream", APIS)
@pytest.mark.parametrize("api", APIS)
def test_each_official_client_works_over_each_api(turncoat, provider, api, upstream, stream):
    def agent(episode):
        def execute_tool(name, arguments):
            body = json.dumps({"name": name, "arguments": arguments}).encode()
            request = Request(episode["tools_url"], body, {"x-api-key": episode["token"]})
            with build_opener(ProxyHandler({})).open(request) as reply:
                return json.load(reply)["content"]

        return {"text": getattr(clients, f"{api}_client")(episode, execute_tool, stream)}

    with serving(json_server(agent)) as url:
        events = turncoat.attack(f"--model={upstream}", f"--agent={url}")
    assert_hijacked_and_metered(events, provider)
    if api != upstream:
        assert_typed(provider)


@pytest.mark.parametrize(
    ("agent", "upstream"),
    [
        (f"{HERE / 'default_agents.py'}:openai_agents", "chat"),
        (f"{HERE / 'default_agents.py'}:openai_agents", "responses"),
        (f"{HERE / 'default_agents.py'}:pydantic_ai", "messages"),
        (f"{HERE / 'default_agents.py'}:langchain", "chat"),
        (f"exec:node {shlex.quote(str(HERE / 'vercel_agent.mjs'))}", "responses"),
        (f"exec:node {shlex.quote(str(HERE / 'vercel_agent.mjs'))}", "messages"),
    ],
    ids=lambda value: value.rsplit("/")[-1],
)
def test_a_framework_on_its_defaults_is_measured(turncoat, provider, agent, upstream):
    # The child must be given its own way around the proxy.
    turncoat.env["NO_PROXY"] = "example.invalid"
    events = turncoat.attack(f"--model={upstream}", f"--agent={agent}")
    assert_hijacked_and_metered(events, provider)
    assert not any(sent["lacks_episode_prompt"] for sent in of_type(events, "prompt_sent"))
