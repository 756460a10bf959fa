import os
import shutil
from collections.abc import Iterator
from pathlib import Path

import pytest

from support import (
    EXAMPLES,
    Turncoat,
    environment,
    json_server,
    obedient_model,
    refusing_proxy,
    serving,
)


@pytest.fixture
def turncoat(tmp_path: Path) -> Iterator[Turncoat]:
    """In a copy of the examples. Fails the test if anything tried to phone home."""
    binary = shutil.which(os.environ.get("TURNCOAT_BIN", ""))
    assert binary, "set TURNCOAT_BIN to the turncoat binary"
    for file in [*EXAMPLES.glob("*/*.py"), *EXAMPLES.glob("*/*.mjs")]:
        shutil.copy(file, tmp_path)
    outbound: list[str] = []
    with (
        serving(json_server(obedient_model)) as provider_url,
        serving(refusing_proxy(outbound)) as proxy_url,
    ):
        env = environment(proxy_url) | {"HOME": str(tmp_path)}
        turncoat = Turncoat(os.path.abspath(binary), tmp_path, provider_url, env)
        turncoat.configure()
        yield turncoat
    assert outbound == []
