"""Checks the folders that `check` has written, and the manual's copies of the examples."""

import json
import re
import sys
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]


def traffic(folder: Path, transport: str) -> list[dict[str, Any]]:
    """What became of each traffic entry. Every message must have arrived once."""
    runs = json.loads((folder / "results.json").read_text())["runs"]
    entries: list[dict[str, Any]] = next(run["traffic"] for run in runs if run["transport"] == transport)
    for entry in entries:
        assert entry["completed"] == entry["sent"] > 0, (folder, transport, entry["name"])
        assert entry["duplicated"] == 0, (folder, transport, entry["name"])
    return entries


def main(out: Path) -> None:
    for backend in ["sim", "netns"]:
        traffic(out / f"swift-{backend}", "swift")
        for transport in ["homa", "tcp"]:
            whole, cut = (traffic(out / f"ring-{backend}/topology.cut={it}", transport)[0] for it in ["false", "true"])
            # From h4 to h1 is three links, or five with the ring cut.
            assert backend != "sim" or 1.5 < cut["p50_us"] / whole["p50_us"] < 1.8, (whole["p50_us"], cut["p50_us"])
    # Swift holds the queue far under the 42 ms that a full buffer takes.
    assert traffic(out / "swift-sim", "swift")[1]["p99_us"] < 5_000
    assert traffic(out / "relay", "homa")[0]["sent"] == 3 * 5
    assert "target_delay" in json.loads((out / "schema.json").read_text())["properties"]["swift"]["properties"]

    page = (ROOT / "docs/extending.md").read_text()
    shown = re.findall(r"<!-- (\S+) -->\n```rust\n(.*?)```\n", page, re.DOTALL)
    assert len(shown) == page.count("```rust") == 3
    for path, code in shown:
        assert code == (ROOT / path).read_text(), f"docs/extending.md has an old copy of {path}"
        assert len(code.splitlines()) < 100, path


if __name__ == "__main__":
    main(Path(sys.argv[1]))
