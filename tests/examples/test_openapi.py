"""Generated requests against the OpenAPI document: no 5xx, and every reply as it is described."""

import sys
from pathlib import Path

from support import Turncoat

# A request can fit the schema and still name no scenario, and 503 is `no_key` or `live_paused`.
SETTINGS = """
[checks]
positive_data_acceptance.enabled = false
not_a_server_error.expected-statuses = ["2xx", "4xx", "503"]

[[operations]]
include-path = "/api/campaigns/{id}/events"
# A slow replay of a recording would take minutes.
parameters = { speed = 1000000, pause_ms = 0 }
"""


def test_the_service_keeps_to_its_openapi_document(turncoat: Turncoat) -> None:
    turncoat.configure("[limits]\ncampaigns_per_hour = 100000")
    (turncoat.folder / "schemathesis.toml").write_text(SETTINGS)
    with turncoat.service(turncoat.binary, "serve", TURNCOAT_LISTEN="127.0.0.1:0") as url:
        tool = str(Path(sys.executable).with_name("schemathesis"))
        turncoat.execute(tool, "run", f"{url}api/openapi.json", "--seed=1", "--max-examples=30")
