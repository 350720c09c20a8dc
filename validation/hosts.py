#!/usr/bin/env python3
"""Calibrates the host model, and checks it on three workloads that the calibration does not use.

    validation/hosts.py target/release/homafab [TRANSPORTS]

Each workload runs live, simulated with the costs, and simulated without. The check fails if, with the costs, goodput
or median latency is more than 25% from the live figure. It also fails if the simulator is that close without them,
since the workload then says nothing about hosts. It needs two idle cores, and takes about a minute.

Live, one thread plays every host, so the simulated hosts share one core too. The workloads go in rounds: the CPU then
sets both figures, whereas under a Poisson load the goodput is just what was offered.
"""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

TOLERANCE = 0.25
# The median of this many live runs counts. They are taken in turn, so that a slow second spoils at most one of each.
REPEATS = 5

# The calibration has calls of 64 bytes, and permutations of one size between four hosts, on 25 Gbit/s links.
WORKLOADS: dict[str, dict[str, Any]] = {
    "gather of 12 x 4 KB": {
        "topology": {"hosts": 13, "link": "40Gbit"},
        "traffic": [{"pattern": "gather", "sizes": "4KB", "rounds": 500}],
    },
    "incast of 3 x 150 KB": {
        "topology": {"hosts": 4, "link": "40Gbit"},
        "traffic": [{"pattern": "incast", "sizes": "150KB", "rounds": 150}],
    },
    "6 GPUs fetch W3 sizes": {
        "topology": {"hosts": 6, "link": "40Gbit"},
        "traffic": [{"pattern": "kv-cache", "sizes": "w3", "max_size": "50KB", "compute": "20us", "rounds": 400}],
    },
}


class Figures(NamedTuple):
    goodput_bps: float
    p50_us: float

    def over(self, other: "Figures") -> tuple[float, float]:
        return self.goodput_bps / other.goodput_bps, self.p50_us / other.p50_us


def run(homafab: str, folder: Path, experiment: dict[str, Any]) -> dict[str, Figures]:
    """Returns each transport's figures."""
    out = Path(tempfile.mkdtemp(dir=folder))
    file = out.with_suffix(".yaml")
    file.write_text(json.dumps(experiment))
    ran = subprocess.run([homafab, "run", str(file), "--out", str(out)], capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        sys.exit(ran.stderr)
    entries = {it["transport"]: it["traffic"][0] for it in json.loads((out / "results.json").read_text())["runs"]}
    for transport in experiment["transports"]:
        if transport not in entries or entries[transport]["failed"]:
            sys.exit(f"{transport} did not deliver every message of {experiment}")
    return {transport: Figures(entry["goodput_bps"], entry["p50_us"]) for transport, entry in entries.items()}


def is_close(ratios: tuple[float, float]) -> bool:
    return all(abs(ratio - 1) <= TOLERANCE for ratio in ratios)


def main(homafab: str = "homafab", names: str = "homa,tcp") -> int:
    transports = names.split(",")
    experiments = {name: {**workload, "transports": transports} for name, workload in WORKLOADS.items()}
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        subprocess.check_call([homafab, "calibrate", "--transports", names, "--out", str(folder / "costs.yaml")])
        live: dict[str, list[dict[str, Figures]]] = {name: [] for name in experiments}
        for _ in range(REPEATS):
            for name, experiment in experiments.items():
                live[name].append(run(homafab, folder, {**experiment, "backend": "netns"}))

        print("\nThe ratios are simulated / live. The spread is the highest live goodput over the lowest.\n")
        print(f"{'':33}{'live':^30}{'with the costs':^18}{'without':^18}")
        print(f"{'workload':23}{'transport':10}{'Mbit/s':>10}{'P50 us':>10}{'spread':>10}" + "  goodput     P50" * 2)
        failures = 0
        for name, experiment in experiments.items():
            model = {"file": "costs.yaml", "shared": True}
            with_costs = run(homafab, folder, {**experiment, "backend": "sim", "host_model": model})
            without = run(homafab, folder, {**experiment, "backend": "sim"})
            for transport in transports:
                goodputs = [each[transport].goodput_bps for each in live[name]]
                latencies = [each[transport].p50_us for each in live[name]]
                real = Figures(statistics.median(goodputs), statistics.median(latencies))
                modelled, free = with_costs[transport].over(real), without[transport].over(real)
                verdict = "MISSED" if not is_close(modelled) else "HOSTS DO NOT MATTER" if is_close(free) else "ok"
                failures += verdict != "ok"
                print(
                    f"{name:23}{transport:10}{real.goodput_bps / 1e6:10.0f}{real.p50_us:10.1f}"
                    f"{max(goodputs) / min(goodputs):10.2f}"
                    f"{modelled[0]:9.2f}{modelled[1]:8.2f}{free[0]:9.2f}{free[1]:8.2f}  {verdict}"
                )
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:3]))
