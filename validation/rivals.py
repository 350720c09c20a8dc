#!/usr/bin/env python3
"""Sweeps each rival's main settings in the simulator, and compares its default with its best.

    validation/rivals.py target/release/homafab                  # six small fabrics
    validation/rivals.py target/release/homafab rdma-incast      # a ready experiment

The best setting has the lowest short-message P99 among those within 3% of the highest goodput. The search varies one
key at a time, and keeps a key's value for the next if it gains 2% or more. It fails if a default is over 1.5x its best.
"""

import argparse
import functools
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MAX_RATIO = 1.5
MIN_GOODPUT = 0.97
# A smaller gain is within what another seed would change.
MIN_GAIN = 1.02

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
    "roce.mark_on_dequeue": ["true"],
}
UET: Choices = {
    "uet.connections": ["1", "4"],
    "uet.window": ["1.1", "2", "3"],
    "uet.trim_threshold": [0.5, 2, 4],
    "uet.ecn_threshold": [0.25, 0.5, 2],
    "uet.paths": ["256"],
    "uet.balancing": ["reps", "bitmap"],
}
NSCC: Choices = {**UET, "uet.target_delay": [0.3, 2], "uet.warm": ["true"]}
ROCE_SR: Choices = {
    "roce-sr.dcqcn": ["paper", "connectx", "off"],
    "roce-sr.queue_pairs": ["1", "4"],
    "roce-sr.window": ["0.5", "1.1", "2", "3"],
    "roce-sr.ecn_threshold": [0.125, 0.25, 0.5, 2],
    "roce-sr.balancing": ["oblivious", "bitmap"],
    "roce-sr.warm": ["false"],
}
MODEL: Choices = {"roce.queue_pairs": ["1", "64"], "roce.short_bytes": [0.1, 4]}
RIVALS: dict[str, Choices] = {
    "uet": NSCC,
    "uet-prio": {"uet.short_bytes": [0.03, 0.2, 4], **NSCC},
    "uet-rccc": {**UET, "uet.oversubscription": ["2"]},
    "roce-sr": ROCE_SR,
    "roce-sr-prio": {"roce-sr.short_bytes": [0.03, 0.2, 4], **ROCE_SR},
    "swift": {
        "swift.target_delay": [0.7, 1.5, 3],
        "swift.scaling_range": [0.1, 4],
        "swift.connections": ["1", "4"],
        "swift.plb": ["false"],
        "swift.warm": ["false"],
    },
    "hpcc": {
        "hpcc.utilisation": ["0.9", "0.98", "1"],
        "hpcc.additive": [4, 16, 64],
        "hpcc.min_rate": [0.1, 3],
        "hpcc.max_stage": ["5"],
        "hpcc.queue_pairs": ["1", "4"],
        "hpcc.warm": ["true"],
    },
    "tcp": CUBIC,
    "dctcp": DCTCP,
    "tcp-prio": {**CUBIC, "tcp.short_bytes": [0.1]},
    "iwarp": DCTCP,
    "roce": ROCE,
    "roce-prio": {**ROCE, "roce.short_bytes": [0.1]},
    "infiniband": MODEL,
    "omni-path": MODEL,
}
# Each with the smallest unit of its kind.
UNITS = {
    "B": {"B": 1, "KB": 1e3, "KiB": 2**10, "MB": 1e6, "MiB": 2**20},
    "ns": {"ns": 1, "us": 1e3, "ms": 1e6, "s": 1e9},
    "bit": {"bit": 1, "Kbit": 1e3, "Mbit": 1e6, "Gbit": 1e9},
}

Run = dict[str, Any]
# What a setting is judged by: a time to make short, and a goodput to keep.
Measure = Callable[[Run], tuple[float, float]]


@dataclass
class Trial:
    settings: dict[str, str]
    cost: float
    goodput_bps: float


@functools.cache
def simulate(homafab: str, text: str, rival: str, settings: tuple[tuple[str, str], ...]) -> dict[str, Any] | None:
    """Returns None if the lab refuses the settings, as it does a threshold above the buffer."""
    case = json.dumps([{"name": "trial", **dict(settings)}])
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "e.yaml").write_text(f"{text}\ntransports: [{rival}]\ncases: {case}\n")
        command = [homafab, "run", f"{folder}/e.yaml", "--backend", "sim", "--threads", "1", "--out", f"{folder}/out"]
        ran = subprocess.run(command, capture_output=True, text=True, check=False)
        if ran.returncode == 2 and settings:
            return None
        if ran.returncode != 0:
            sys.exit(ran.stderr)
        results: dict[str, Any] = json.loads(Path(folder, "out/trial/results.json").read_text())
    return results


def short_p99_and_goodput(run: Run) -> tuple[float, float]:
    shortest = min(run["traffic"], key=lambda entry: entry["buckets"][0]["max_bytes"])
    # A job's goodput is only its step time over again.
    goodput = sum(entry["goodput_bps"] for entry in run["traffic"] if "steps" not in entry)
    return shortest["shorter_half"]["p99_us"] or float("inf"), goodput


def best_of(trials: list[Trial]) -> Trial:
    """Of those that are about as good, the earliest."""
    highest = max(trial.goodput_bps for trial in trials)
    eligible = [trial for trial in trials if trial.goodput_bps >= MIN_GOODPUT * highest]
    least = min(trial.cost for trial in eligible)
    return next(trial for trial in eligible if trial.cost <= MIN_GAIN * least)


def value_of(choice: float | str, default: str) -> str:
    if isinstance(choice, str):
        return choice
    digits, unit = re.findall(r"[\d.]+|\D+", default)
    smallest, factors = next(kind for kind in UNITS.items() if unit in kind[1])
    return f"{round(float(digits) * factors[unit] * choice)}{smallest}"


def sweep(homafab: str, text: str, rival: str, measure: Measure = short_p99_and_goodput) -> list[Trial]:
    """The first trial is the default."""
    default = simulate(homafab, text, rival, ())
    assert default is not None
    trials = [Trial({}, *measure(default["runs"][0]))]
    for key, choices in RIVALS[rival].items():
        section, name = key.split(".")
        usual, best = str(default["experiment"][section][name]), best_of(trials).settings
        for settings in ({**best, key: value} for choice in choices if (value := value_of(choice, usual)) != usual):
            if results := simulate(homafab, text, rival, tuple(settings.items())):
                trials.append(Trial(settings, *measure(results["runs"][0])))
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
            ratio = default.cost / best.cost
            worst = max(worst, ratio)
            settings = ", ".join(f"{key}: {value}" for key, value in best.settings.items()) or "the default"
            print(
                f"| {name} | {rival} | {default.cost:.3g} us | {best.cost:.3g} us | {ratio:.2f}x "
                f"| {default.goodput_bps / best.goodput_bps:.3f} | {settings} |",
                flush=True,
            )
            for trial in trials if args.verbose else []:
                print(f"    {trial.cost:9.1f} us {trial.goodput_bps / 1e9:8.3f} Gbit/s {trial.settings}")
    return 0 if worst <= MAX_RATIO else 1


if __name__ == "__main__":
    sys.exit(main())
