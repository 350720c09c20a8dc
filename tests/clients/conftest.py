"""Other people's P4Runtime clients against the embedded switch. Each needs an environment of its own."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]


@pytest.fixture
def compiled():
    return ROOT / "p4src" / "compiled"


@pytest.fixture
def binary():
    path = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug" / "homafab"
    if not path.exists():
        pytest.skip("homafab has not been built: run `cargo build`")
    return path


@pytest.fixture
def address(binary):
    with subprocess.Popen(
        [binary, "switch", "--grpc-addr", "127.0.0.1:0"], stderr=subprocess.PIPE, text=True
    ) as switch:
        try:
            yield re.search(r"127\.0\.0\.1:\d+", switch.stderr.readline()).group()
        finally:
            switch.kill()
