import os
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="session")
def root():
    return ROOT


@pytest.fixture(scope="session")
def homafab():
    binary = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug/homafab"
    if not binary.exists():
        pytest.skip(f"{binary} has not been built")
    return binary
