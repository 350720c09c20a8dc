#!/usr/bin/env python3
"""Sweeps each rival's main settings in the simulator, and compares its default with its best.

    validation/rivals.py target/release/homafab                  # six small fabrics
    validation/rivals.py target/release/homafab rdma-incast      # a ready experiment

The best setting has the lowest short-message P99 among those within 3% of the highest goodput. The search varies one
key at a time, and keeps each key's best value for the next. It fails if a default is over 1.5x its best.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_RATIO = 1.5
MIN_GOODPUT = 0.97

INCAST = """traffic:
  - {{ name: bulk, pattern: incast, to: h1, sizes: {size}, load: 0.8 }}
  - {{ name: short, pattern: fan-in, to: h1, sizes: 50B, rate: {rate}/s, response: 50B }}"""
MIXED = """traffic:
  - {{ name: bulk, pattern: all-to-all, sizes: {size}, load: 0.6 }}
  - {{ name: short, pattern: all-to-all, sizes: 50B, rate: {rate}/s, response: 50B }}"""
FABRICS = {
    "125M star, incast": "topology: { hosts: 9, link: 125Mbit }\nduration: 3s\n"
    + INCAST.format(size="500KB", rate=400),
    "10G star, 100 us switch, incast": "topology: { hosts: 5, link: 10Gbit, delay: 100us, buffer: 2MB }\n"
    + "duration: 50ms\n"
    + INCAST.format(size="2MB", rate=30_000),
    "100G star, incast": "topology: { hosts: 17, link: 100Gbit }\nduration: 4ms\n"
    + INCAST.format(size="500KB", rate=400_000),
    "10G leaf-spine, W3": "topology: { leaves: 2, spines: 2, hosts_per_leaf: 4, link: 10Gbit, uplink: 20Gbit }\n"
    + "duration: 4ms\ntraffic: [{ name: w3, pattern: all-to-all, sizes: w3, load: 0.6 }]",
    "25G star, all to all": "topology: { hosts: 6, link: 25Gbit }\nduration: 6ms\n"
    + MIXED.format(size="300KB", rate=250_000),
    "400G leaf-spine, all to all": "topology: { leaves: 2, spines: 2, hosts_per_leaf: 3, link: 400Gbit }\n"
    + "duration: 400us\n"
    + MIXED.format(size="1MB", rate=4_000_000),
}

# A number multiplies the default, and anything else replaces it.
Choices = dict[str, list[float | str]]
TCP: Choices = {"tcp.connections": ["1", "64"], "tcp.rto_min": [0.3, 10]}
CUBIC: Choices = {"tcp.ecn_threshold": [0.5, 2, 4], **TCP, "tcp.ecn": ["false"]}
DCTCP: Choices = {"tcp.dctcp_threshold": [0.5, 2, 4, 8], **TCP}
ROCE: Choices = {
    "roce.ecn_threshold": [0.25, 0.5, 2, 4],
    "roce.dcqcn": ["paper", "connectx", "off"],
    "roce.queue_pairs": ["1", "64"],
}
RIVALS: dict[str, Choices] = {
    "tcp": CUBIC,
    "dctcp": DCTCP,
    "tcp-prio": {**CUBIC, "tcp.short_bytes": [0.1]},
    "iwarp": DCTCP,
    "roce": ROCE,
    "roce-prio": {**ROCE, "roce.short_bytes": [0.1]},
}
UNITS = {"B": 1, "KB": 1e3, "KiB": 2**10, "MB": 1e6, "MiB": 2**20, "ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9}


@dataclass
class Trial:
    settings: dict[str, str]
    short_p99_us: float
    goodput_bps: float
    experiment: dict[str, Any]


def simulate(homafab: str, text: str, rival: str, settings: dict[str, str]) -> Trial | None:
    """Returns None if the lab refuses the settings, as it does a threshold above the buffer."""
    case = json.dumps([{"name": "trial", **settings}])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "e.yaml").write_text(f"{text}\ntransports: [{rival}]\ncases: {case}\n")
        command = [homafab, "run", f"{folder}/e.yaml", "--backend", "sim", "--out", f"{folder}/out"]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        if ran.returncode == 2 and settings:
            return None
        if ran.returncode != 0:
            sys.exit(ran.stderr)
        results = json.loads(Path(folder, "out/trial/results.json").read_text())
    traffic = results["runs"][0]["traffic"]
    shortest = min(traffic, key=lambda entry: entry["buckets"][0]["max_bytes"])
    p99 = shortest["shorter_half"]["p99_us"] or float("inf")
    # A job's goodput is only its step time over again.
    goodput = sum(entry["goodput_bps"] for entry in traffic if "steps" not in entry)
    return Trial(settings, p99, goodput, results["experiment"])


def best_of(trials: list[Trial]) -> Trial:
    highest = max(trial.goodput_bps for trial in trials)
    return min((t for t in trials if t.goodput_bps >= MIN_GOODPUT * highest), key=lambda trial: trial.short_p99_us)


def value_of(choice: float | str, default: str) -> str:
    if isinstance(choice, str):
        return choice
    digits, unit = re.findall(r"[\d.]+|\D+", default)
    return f"{round(float(digits) * UNITS[unit] * choice)}{'B' if unit.endswith('B') else 'ns'}"


def sweep(homafab: str, text: str, rival: str) -> list[Trial]:
    """The first trial is the default."""
    default = simulate(homafab, text, rival, {})
    assert default is not None
    trials = [default]
    for key, choices in RIVALS[rival].items():
        section, name = key.split(".")
        usual, best = str(default.experiment[section][name]), best_of(trials).settings
        values = [value for choice in choices if (value := value_of(choice, usual)) != usual]
        trials += filter(None, (simulate(homafab, text, rival, {**best, key: value}) for value in values))
    return trials


def ready(name: str) -> str:
    lines = Path(__file__).parent.parent.joinpath("experiments", f"{name}.yaml").read_text().splitlines()
    return "\n".join(line for line in lines if not line.startswith(("transports:", "sweep:")))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("homafab")
    parser.add_argument("experiments", nargs="*")
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=list(RIVALS))
    parser.add_argument("--verbose", action="store_true", help="print every trial")
    args = parser.parse_args()
    worst = 0.0
    print("| Fabric | Rival | Default: short P99 | Best | Ratio | Goodput, default over best | Best settings |")
    for name, text in ({name: ready(name) for name in args.experiments} or FABRICS).items():
        for rival in args.rivals:
            trials = sweep(args.homafab, text, rival)
            default, best = trials[0], best_of(trials)
            ratio = default.short_p99_us / best.short_p99_us
            worst = max(worst, ratio)
            settings = ", ".join(f"{key}: {value}" for key, value in best.settings.items()) or "the default"
            print(
                f"| {name} | {rival} | {default.short_p99_us:.3g} us | {best.short_p99_us:.3g} us | {ratio:.2f}x "
                f"| {default.goodput_bps / best.goodput_bps:.3f} | {settings} |",
                flush=True,
            )
            for trial in trials if args.verbose else []:
                print(f"    {trial.short_p99_us:9.1f} us {trial.goodput_bps / 1e9:8.3f} Gbit/s {trial.settings}")
    return 0 if worst <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
