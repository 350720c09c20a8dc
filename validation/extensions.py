#!/usr/bin/env python3
"""Races Homa's extensions against plain Homa on small simulated fabrics, and fails if one costs over 10%.

    validation/extensions.py target/release/homafab [--seeds N] [--drawn N] [--only REGEX] [--variants NAME...]

Every variant meets the same messages. A figure's cost is the ratio of its geometric means over the seeds: ours over
plain for a time, and plain over ours for goodput. So 1.25 is 25% worse, and 0.5 twice as good.
"""

import argparse
import json
import math
import random
import re
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

TOLERANCE = 1.10
# A P99 of fewer messages than this, over all seeds, rests on a handful of them.
P99_SAMPLES = 300

Settings = dict[str, Any]
# Each figure's value for each seed. Less is better, so goodput is kept as its inverse.
Figures = dict[str, list[float]]

VARIANTS = {
    "plain": [],
    "default": ["ecn", "trim", "incast_control"],
    "no-trim": ["ecn", "incast_control"],
    "trim": ["trim"],
    "incast": ["incast_control"],
}


@dataclass(frozen=True)
class Scenario:
    name: str
    topology: Settings
    traffic: list[Settings]
    duration: str | None = None
    loss: float = 0


def fabric(gbit: int, oversubscription: int, buffer: str) -> Settings:
    """Twelve hosts on three leaves, under two spines."""
    links = {"link": f"{gbit}Gbit", "uplink": f"{2000 * gbit // oversubscription}Mbit"}
    return {"leaves": 3, "spines": 2, "hosts_per_leaf": 4, "buffer": buffer, **links}


def star(hosts: int, gbit: int, buffer: str) -> Settings:
    return {"hosts": hosts, "link": f"{gbit}Gbit", "buffer": buffer}


def job(pattern: str, sizes: str, rounds: int = 2) -> Settings:
    return {"name": pattern, "pattern": pattern, "sizes": sizes, "compute": "50us", "rounds": rounds}


def burst(pattern: str, sizes: str) -> Settings:
    return {"name": pattern, "pattern": pattern, "to": "h1", "sizes": sizes, "rounds": 4}


def poisson(sizes: str, load: float, **more: str) -> Settings:
    return {"name": sizes, "pattern": "all-to-all", "sizes": sizes, "load": load, **more}


SCENARIOS = [
    Scenario("moe-shallow", fabric(400, 1, "256KiB"), [job("moe", "96KB", 1)]),
    Scenario("moe-deep", fabric(100, 1, "4MiB"), [job("moe", "64KB", 1)]),
    Scenario("moe-4:1-shallow", fabric(100, 4, "128KiB"), [job("moe", "32KB")]),
    Scenario("moe-4:1-deep", fabric(25, 4, "4MiB"), [job("moe", "64KB", 1)]),
    Scenario("moe-2:1-loss", fabric(100, 2, "512KiB"), [job("moe", "32KB")], loss=0.002),
    Scenario("all-reduce", fabric(100, 1, "512KiB"), [job("all-reduce", "600KB", 1)]),
    Scenario("all-reduce-8:1", fabric(25, 8, "128KiB"), [job("all-reduce", "600KB", 1)]),
    Scenario("kv-cache-2:1", fabric(100, 2, "256KiB"), [job("kv-cache", "100KB")]),
    Scenario("incast-shallow", star(33, 100, "128KiB"), [burst("incast", "64KB")]),
    Scenario("incast-just-fits", star(17, 100, "512KiB"), [burst("incast", "28KB")]),
    Scenario("incast-4:1", fabric(25, 4, "256KiB"), [burst("incast", "200KB")]),
    Scenario("gather-shallow", star(33, 100, "128KiB"), [burst("gather", "64KB")]),
    Scenario("gather-deep", star(65, 100, "4MiB"), [burst("gather", "8KB")]),
    Scenario("gather-small", star(129, 100, "4MiB"), [burst("gather", "3KB")]),
    Scenario("gather-loss", star(33, 25, "1MiB"), [burst("gather", "16KB")], loss=0.005),
    Scenario("w3", fabric(10, 1, "256KiB"), [poisson("w3", 0.8)], "1ms"),
    Scenario("w3-4:1-shallow", fabric(10, 4, "64KiB"), [poisson("w3", 0.3)], "3ms"),
    Scenario("w4-shallow", fabric(10, 1, "64KiB"), [poisson("w4", 0.7)], "3ms"),
    Scenario("w4-4:1-deep", fabric(10, 4, "16MiB"), [poisson("w4", 0.3)], "8ms"),
    Scenario("w4-4:1-shallow", fabric(10, 4, "64KiB"), [poisson("w4", 0.3)], "8ms"),
    Scenario("w4-2:1-loss", fabric(10, 2, "256KiB"), [poisson("w4", 0.5)], "4ms", loss=0.01),
    Scenario("rpc", star(8, 25, "1MiB"), [poisson("w3", 0.85, response="10KB")], "1ms"),
]


def drawn(number: int) -> Scenario:
    """A scenario that nobody chose. The same number always gives the same one."""
    pick = random.Random(number).choice
    gbit, oversubscription, buffer = pick([25, 100]), pick([1, 2, 4]), pick(["64KiB", "256KiB", "1MiB", "8MiB"])
    load, microseconds = round(pick([0.5, 0.8]) / oversubscription, 2), 10_000 * oversubscription // gbit
    traffic = pick(
        [
            job("moe", pick(["8KB", "24KB", "64KB"]), 1),
            job("all-reduce", pick(["120KB", "480KB"]), 1),
            job("kv-cache", pick(["16KB", "128KB"])),
            burst("incast", pick(["16KB", "128KB"])),
            burst("gather", pick(["16KB", "128KB"])),
            poisson("w3", load),
            poisson("40KB", load, response="20KB"),
        ]
    )
    loss = pick([0, 0, 0.001])
    name = f"#{number} {traffic['pattern']} {traffic['sizes']} {gbit}G {oversubscription}:1 {buffer}"
    duration = f"{microseconds}us" if "load" in traffic else None
    return Scenario(name + (" loss" if loss else ""), fabric(gbit, oversubscription, buffer), [traffic], duration, loss)


def experiment(scenario: Scenario, variant: str, seeds: int) -> Settings:
    settings = {
        "backend": "sim",
        "transports": ["homa"],
        "topology": scenario.topology,
        "traffic": scenario.traffic,
        "faults": {"loss": scenario.loss},
        "homa": {key: key in VARIANTS[variant] for key in VARIANTS["default"]},
        "sweep": {"seed": list(range(1, seeds + 1))},
    }
    if scenario.duration:
        settings["duration"] = scenario.duration
    return settings


def figures_of(traffic: Settings, seeds: int) -> dict[str, float]:
    times = {"P50": traffic["p50_us"]}
    if traffic["sent"] * seeds >= P99_SAMPLES:
        times["P99"] = traffic["p99_us"]
    if traffic["sent"] * seeds >= 2 * P99_SAMPLES:
        times["short P99"] = traffic["shorter_half"]["p99_us"]
    if traffic.get("steps"):
        times["step"] = traffic["steps"]["mean_us"]
    times["goodput"] = 1 / traffic["goodput_bps"] if traffic["goodput_bps"] else None
    # A percentile that falls on a failed message is null.
    return {name: math.inf if time is None else time for name, time in times.items()}


def measure(homafab: str, settings: Settings, seeds: int) -> Figures:
    figures: Figures = {}
    with tempfile.TemporaryDirectory() as folder:
        file, out = Path(folder, "experiment.yaml"), Path(folder, "out")
        file.write_text(json.dumps(settings))
        command = [homafab, "run", str(file), "--out", str(out)]
        run = subprocess.run(command, check=False, capture_output=True, text=True)
        if run.returncode != 0:
            sys.exit(f"homafab failed on {json.dumps(settings)}:\n{run.stderr}")
        for results in sorted(out.rglob("results.json")):
            for traffic in json.loads(results.read_text())["runs"][0]["traffic"]:
                for name, value in figures_of(traffic, seeds).items():
                    figures.setdefault(name, []).append(value)
    return figures


def costs(ours: Figures, plain: Figures) -> dict[str, float]:
    mean = statistics.geometric_mean
    return {name: mean(ours[name]) / mean(plain[name]) for name in plain if name in ours}


def report(title: str, ratios: dict[str, float]) -> bool:
    """Prints one comparison, and says whether every ratio is within the tolerance."""
    passes = all(ratio <= TOLERANCE for ratio in ratios.values())
    cells = "  ".join(f"{name} {ratio:.2f}" for name, ratio in ratios.items())
    print(f"{'ok' if passes else 'OVER':4} {title} {cells}", flush=True)
    return passes


def main() -> int:
    others = [variant for variant in VARIANTS if variant != "plain"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("homafab", help="a release build")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--drawn", type=int, default=20, help="how many random scenarios to add to the chosen ones")
    parser.add_argument("--only", type=re.compile, default="", help="the scenarios to run, as a regular expression")
    parser.add_argument("--variants", nargs="+", choices=others, default=others)
    args = parser.parse_args()
    known = SCENARIOS + [drawn(number) for number in range(1, args.drawn + 1)]
    scenarios = [scenario for scenario in known if args.only.search(scenario.name)]
    if not scenarios:
        parser.error(f"--only matches none of {', '.join(scenario.name for scenario in known)}")

    failures = 0
    for scenario in scenarios:
        plain = measure(args.homafab, experiment(scenario, "plain", args.seeds), args.seeds)
        for variant in args.variants:
            ratios = costs(measure(args.homafab, experiment(scenario, variant, args.seeds), args.seeds), plain)
            failures += not report(f"{scenario.name:42} {variant:8}", ratios)
    print(f"{failures} of {len(scenarios) * len(args.variants)} cost over {TOLERANCE - 1:.0%}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
