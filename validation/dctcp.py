#!/usr/bin/env python3
"""Runs the dctcp-dumbbell experiment in our simulator and in ns-3, and fails if they differ by over 10%.

    validation/dctcp.py target/release/homafab

It needs g++ and Debian's libns3-dev, and exits with 77 without them.
"""

import json
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

TOLERANCE = 0.10
MODULES = ["core", "network", "internet", "applications", "point-to-point", "traffic-control"]
UNITS = {"Gbit": 1e9, "KB": 1e3, "KiB": 1024, "MB": 1e6, "ns": 1e-9, "us": 1e-6, "ms": 1e-3}


def number(text: str) -> float:
    digits, unit = re.findall(r"[\d.]+|\D+", text)
    return float(digits) * UNITS[unit]


def compare(results: Path, ns3: Path) -> bool:
    race = json.loads(results.read_text())
    experiment, run = race["experiment"], race["runs"][0]
    topology, flows = experiment["topology"], experiment["traffic"][0]
    settings = {
        "senders": flows["fan_in"],
        "bytes": round(number(flows["sizes"])),
        "rate": number(topology["link"]),
        "delay": 3 * number(topology["delay"]) + number(topology["host_delay"]),
        "buffer": number(topology["buffer"]),
        "threshold": number(topology["ecn_threshold"]),
        "window": number(experiment["duration"]),
    }
    theirs = json.loads(subprocess.check_output([str(ns3), *(f"--{key}={value}" for key, value in settings.items())]))
    ours = {"goodput_bps": run["traffic"][0]["goodput_bps"], "mean_buffer_bytes": run["mean_buffer_bytes"]}
    for key, value in ours.items():
        print(f"{flows['fan_in']} flows, {key}: ours {value:.0f}, ns-3 {theirs[key]:.0f}, {value / theirs[key]:.3f}x")
    return all(abs(value / theirs[key] - 1) <= TOLERANCE for key, value in ours.items())


def main(homafab: str) -> int:
    if not shutil.which("g++") or not Path("/usr/include/ns3/tcp-dctcp.h").exists():
        print("skipped: it needs g++ and libns3-dev")
        return 77
    with tempfile.TemporaryDirectory() as name:
        source, ns3, out = Path(__file__).with_name("dumbbell.cc"), Path(name, "dumbbell"), Path(name, "out")
        subprocess.check_call(["g++", "-std=c++17", str(source), "-o", str(ns3), *(f"-lns3-{it}" for it in MODULES)])
        subprocess.check_call([homafab, "run", "dctcp-dumbbell", "--out", str(out)], stdout=subprocess.DEVNULL)
        agreements = [compare(results, ns3) for results in sorted(out.glob("*/results.json"))]
    return 0 if agreements and all(agreements) else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1] if len(sys.argv) > 1 else "homafab"))
