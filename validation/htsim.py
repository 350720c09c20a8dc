#!/usr/bin/env python3
"""Runs the same flows on the same fabric in our simulator and in the UEC's htsim, and compares completion times.

    validation/htsim.py target/release/homafab PATH/htsim_uec
    validation/htsim.py target/release/homafab PATH/htsim_roce

The program's name chooses the cases. htsim is given our fabric's `.topo` file, and the flows that our run
drew. Each figure is the mean over the seeds. htsim times a flow to its last ACK and we to its last byte, so the ACK's
way back is added to ours. It fails if a median or a last completion is over 10% from htsim's.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean, median
from typing import Any

TOLERANCE = 0.1
PATIENCE_S = 30
# What a packet takes on our links beyond its IP length. htsim's packet size is all that it takes.
ETHERNET = 38

Keys = dict[str, Any]


@dataclass(frozen=True)
class Fabric:
    """A Clos network. Each tier is its switches' links down and up."""

    hosts: int
    pod: int
    tiers: tuple[tuple[int, int], ...]
    gbit: int = 100
    link_ns: int = 1000

    def topo(self) -> str:
        lines = [f"Nodes {self.hosts}", f"Tiers {len(self.tiers)}", f"Podsize {self.pod}"]
        for tier, (down, up) in enumerate(self.tiers):
            lines += [f"Tier {tier}", f"Downlink_speed_Gbps {self.gbit}", f"Radix_Down {down}"]
            lines += [f"Radix_Up {up}", f"Oversubscribed {down // up}"] if up else []
            lines += [f"Downlink_Latency_ns {self.link_ns}", "Switch_Latency_ns 0"]
        return "\n".join(lines) + "\n"

    def way_back_us(self, src: int, dst: int) -> float:
        leaf = self.tiers[0][0]
        links = 2 if src // leaf == dst // leaf else 4 if src // self.pod == dst // self.pod else 6
        return links * self.link_ns / 1000


@dataclass
class Case:
    name: str
    fabric: Fabric
    traffic: Keys
    transport: str = "uet"
    # Ours, and the flags that say the same to htsim.
    settings: Keys = field(default_factory=dict)
    flags: str = ""
    # How many spines run at a quarter of the rate.
    slow_spines: int = 0
    packet: int = 4150
    # That of each of our ports, if it is not the default.
    buffer: int = 0


LEAF_SPINE = Fabric(128, 128, ((16, 16), (8, 0)))
FAT_TREE = Fabric(128, 16, ((4, 4), (4, 4), (8, 0)))
FAST = Fabric(64, 64, ((8, 8), (8, 0)), gbit=400, link_ns=500)
THIN = Fabric(64, 64, ((16, 4), (4, 0)))
# htsim_roce reads no .topo file. This is the fabric that it builds for 32 hosts in two tiers.
SMALL = Fabric(32, 32, ((4, 4), (8, 0)))


def permutation(size: str) -> Keys:
    return {"pattern": "permutation", "sizes": size}


def incast(senders: int, size: str) -> Keys:
    return {"pattern": "incast", "to": "h1", "fan_in": senders, "sizes": size}


def nscc(name: str, fabric: Fabric, traffic: Keys, balancing: str = "mixed", paths: int = 64, **more: int) -> Case:
    flags = f"-sender_cc_only -load_balancing_algo {balancing} -paths {paths}"
    return Case(name, fabric, traffic, "uet", {"uet": {"balancing": balancing, "paths": paths}}, flags, **more)


def rccc(name: str, fabric: Fabric, traffic: Keys, **more: int) -> Case:
    return Case(name, fabric, traffic, "uet-rccc", {}, "-receiver_cc_only", **more)


UET = [
    nscc("One 2 MB flow, three tiers", FAT_TREE, incast(1, "2MB")),
    nscc("2 MB permutation", LEAF_SPINE, permutation("2MB")),
    rccc("2 MB permutation, RCCC", LEAF_SPINE, permutation("2MB")),
    nscc("2 MB permutation, REPS", LEAF_SPINE, permutation("2MB"), "reps"),
    nscc("2 MB permutation, oblivious", LEAF_SPINE, permutation("2MB"), "oblivious"),
    nscc("2 MB permutation, one path", LEAF_SPINE, permutation("2MB"), paths=1),
    *(
        nscc(f"4 slow spines, {balancing}", LEAF_SPINE, permutation("2MB"), balancing, slow_spines=4)
        for balancing in ["mixed", "bitmap", "reps", "oblivious"]
    ),
    nscc("32-to-1 incast of 500 KB", LEAF_SPINE, incast(32, "500KB")),
    rccc("32-to-1 incast of 500 KB, RCCC", LEAF_SPINE, incast(32, "500KB")),
    # The model was written to the twelve above. These show whether it holds elsewhere.
    nscc("Three tiers, 1 MB permutation", FAT_TREE, permutation("1MB")),
    rccc("Three tiers, 1 MB permutation, RCCC", FAT_TREE, permutation("1MB")),
    nscc("Three tiers, 100-to-1 incast of 100 KB", FAT_TREE, incast(100, "100KB")),
    nscc("400G, 4 MB permutation", FAST, permutation("4MB")),
    nscc("400G, 2 slow spines of 8", FAST, permutation("4MB"), slow_spines=2),
    nscc("400G, 8-to-1 incast of 4 MB", FAST, incast(8, "4MB")),
    rccc("400G, 48-to-1 incast of 200 KB, RCCC", FAST, incast(48, "200KB")),
    nscc("4:1 core, 2 MB permutation", THIN, permutation("2MB")),
    rccc("4:1 core, 2 MB permutation, RCCC", THIN, permutation("2MB")),
    nscc("100 KB permutation", LEAF_SPINE, permutation("100KB")),
    nscc("9 KB packets, 4 MB permutation", SMALL, permutation("4MB"), packet=9000),
]


def roce(name: str, traffic: Keys, dcqcn: bool) -> Case:
    settings = {"roce": {"dcqcn": "paper" if dcqcn else "off", "ecn_threshold": "200KB", "mark_on_dequeue": True}}
    buffer, packet = 2_000_000, 4096 + 44 + ETHERNET
    # Ours pauses each of n senders at 1 / (n + 1) of the buffer, and htsim at a fixed number of packets.
    pause = buffer // packet // (traffic.get("fan_in", 2) + 1)
    flags = f"-strat ecmp_host -paths 1 -pfc_thresholds {pause - 3} {pause}"
    # htsim marks from a step, which is put at our Kmax.
    return Case(name, SMALL, traffic, "roce", settings, flags + (" -dcqcn 48" if dcqcn else ""), 0, packet, buffer)


ROCE = [
    roce("PFC, one 2 MB flow", incast(1, "2MB"), dcqcn=False),
    roce("PFC, 8-to-1 incast of 2 MB", incast(8, "2MB"), dcqcn=False),
    roce("PFC, 24-to-1 incast of 500 KB", incast(24, "500KB"), dcqcn=False),
    roce("PFC, 2 MB permutation", permutation("2MB"), dcqcn=False),
    # These are short, because htsim's DCQCN multiplies its own timers, and cannot get far past 400 us.
    roce("DCQCN, 2-to-1 incast of 1 MB", incast(2, "1MB"), dcqcn=True),
    roce("DCQCN, 3-to-1 incast of 500 KB", incast(3, "500KB"), dcqcn=True),
    roce("DCQCN, 4-to-1 incast of 500 KB", incast(4, "500KB"), dcqcn=True),
    roce("DCQCN, 8-to-1 incast of 250 KB", incast(8, "250KB"), dcqcn=True),
]


@dataclass
class Outcome:
    times_us: list[float]
    resent: int


def ours(homafab: Path, case: Case, seed: int, folder: Path) -> Outcome:
    """Also writes the flows for htsim."""
    topology = {"kind": "file", "file": "fabric.topo", "host_delay": "0s", "mtu": case.packet - ETHERNET}
    slow = [
        {"at": "0s", "switch": f"spine{spine + 1}", "rate": f"{case.fabric.gbit / 4}Gbit"}
        for spine in range(case.slow_spines)
    ]
    experiment = {
        "topology": topology | ({"buffer": case.buffer} if case.buffer else {}),
        "transports": [case.transport],
        "traffic": [case.traffic | {"rounds": 1}],
        "events": slow,
        # htsim does not weight its routes.
        "controller": {"reroute_after": "never"},
        "seed": seed,
    }
    (folder / "e.yaml").write_text(json.dumps(experiment | case.settings))
    command = [str(homafab), "run", "e.yaml", "--backend", "sim", "--threads", "1", "--out", "out"]
    ran = subprocess.run(command, cwd=folder, capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        sys.exit(f"{case.name}: {ran.stderr}")
    with (folder / "out/messages.csv").open() as file:
        flows = [(int(row["src"][1:]) - 1, int(row["dst"][1:]) - 1, row) for row in csv.DictReader(file)]
    lines = [f"{src}->{dst} id {n} start 0 size {row['bytes']}" for n, (src, dst, row) in enumerate(flows, 1)]
    (folder / "flows.cm").write_text("\n".join([f"Nodes {case.fabric.hosts}", f"Connections {len(lines)}", *lines, ""]))
    times = [float(row["latency_us"]) + case.fabric.way_back_us(src, dst) for src, dst, row in flows]
    return Outcome(times, json.loads((folder / "out/results.json").read_text())["runs"][0]["retransmissions"])


def theirs(htsim: Path, case: Case, seed: int, folder: Path, flows: int) -> Outcome:
    fabric = "-tiers 2" if case.transport == "roce" else "-topo fabric.topo"
    flags = f"-tm flows.cm {fabric} -nodes {case.fabric.hosts} -linkspeed {case.fabric.gbit * 1000}"
    flags += f" -mtu {case.packet} -seed {seed} -end 20000 -failed {case.slow_spines} {case.flags}"
    outcome, deadline, line = Outcome([], 0), time.monotonic() + PATIENCE_S, ""
    with subprocess.Popen([htsim, *flags.split()], cwd=folder, stdout=subprocess.PIPE, text=True) as process:
        for line in process.stdout or []:
            outcome.times_us += [float(micros) for micros in re.findall(r"finished at ([\d.]+)", line)]
            outcome.resent += sum(int(count) for count in re.findall(r"Rtx: (\d+)", line))
            # With DCQCN it would go on printing long after its last flow.
            if time.monotonic() > deadline or ("-dcqcn" in flags and len(outcome.times_us) == flows):
                process.kill()
                break
    if len(outcome.times_us) != flows:
        sys.exit(f"{case.name}: htsim finished {len(outcome.times_us)} flows of {flows}. It last said: {line}")
    return outcome


def compare(homafab: Path, htsim: Path, case: Case, seeds: int) -> float:
    """Prints the case's row, and returns the larger of its two errors."""
    sides: tuple[list[Outcome], list[Outcome]] = ([], [])
    for seed in range(1, seeds + 1):
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            (folder / "fabric.topo").write_text(case.fabric.topo())
            sides[0].append(ours(homafab, case, seed, folder))
            sides[1].append(theirs(htsim, case, seed, folder, len(sides[0][-1].times_us)))
    cells, errors = [case.name], []
    figures: list[Callable[[list[float]], float]] = [median, max]
    for figure in figures:
        own, judge = (mean(figure(outcome.times_us) for outcome in side) for side in sides)
        errors.append(own / judge - 1)
        cells += [f"{own:,.1f} / {judge:,.1f}", f"{errors[-1]:+.1%}"]
    cells.append(" / ".join(f"{mean(outcome.resent for outcome in side):,.0f}" for side in sides))
    print(f"| {' | '.join(cells)} |", flush=True)
    return max(abs(error) for error in errors)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("homafab", type=Path)
    parser.add_argument("htsim", type=Path, help="htsim_uec or htsim_roce")
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--only", default="", help="the cases whose names contain this")
    args = parser.parse_args()
    for program in [args.homafab, args.htsim]:
        if not program.is_file():
            parser.error(f"there is no program at {program}")
    cases = [case for case in (ROCE if "roce" in args.htsim.name else UET) if args.only in case.name]
    if not cases or args.seeds < 1:
        parser.error("that leaves nothing to run")
    print("| Case | Median, us: ours / htsim | Error | Last, us | Error | Resent packets |\n|---|" + "---:|" * 5)
    worst = max(compare(args.homafab.resolve(), args.htsim.resolve(), case, args.seeds) for case in cases)
    return 0 if worst <= TOLERANCE else 1


if __name__ == "__main__":
    sys.exit(main())
