#!/usr/bin/env python3
"""Races `homa` against `homa-linux` on random fabrics and workloads, and fails if ours is ever over 10% worse.

    validation/search.py target/release/homafab [--first N] [--count N] [--seeds N]
    validation/search.py --show 17      # prints that scenario as an experiment file

It guards against tuning Homa to the cases that the manual shows. A scenario follows from its number alone. The figures
and their ratios are those of extensions.py: 1.25 is 25% worse than Linux Homa, and 0.5 twice as good.
"""

import argparse
import json
import random
import statistics
import sys

from extensions import TOLERANCE, Settings, costs, measure, report

# About how many data packets a scenario has.
PACKETS = 25_000
MEAN_BYTES = {"w2": 440, "w3": 2_400, "w4": 128_000}


def draw_fabric(rng: random.Random, gbit: int) -> tuple[Settings, int, int, list[str]]:
    """Returns the topology, its hosts, its oversubscription, and the two ends of a link that it can do without."""
    over = rng.choice([1, 1, 2, 4])
    kind = rng.choice(["star", "leaf-spine", "leaf-spine", "fat-tree", "rail"])
    if kind == "star":
        hosts = rng.choice([6, 12, 24])
        return {"hosts": hosts}, hosts, 1, []
    if kind == "fat-tree":
        return {"k": 4, "oversubscription": min(over, 2)}, 16, min(over, 2), ["edge1", "agg1"]
    spines, per_leaf, leaves = rng.choice([2, 4]), rng.choice([4, 6]), rng.choice([2, 4])
    shape = {"leaves": leaves, "hosts_per_leaf": per_leaf}
    if kind == "rail":
        shape = {"gpus_per_server": leaves, "servers": per_leaf}
    uplink = f"{1000 * gbit * per_leaf // spines // over}Mbit"
    return {**shape, "spines": spines, "uplink": uplink}, leaves * per_leaf, over, ["leaf1", "spine1"]


def draw_traffic(rng: random.Random, hosts: int, budget: int, load: float) -> Settings:
    """One entry, with about `budget` bytes if it has rounds."""
    share = rng.choice([1, 2, 8])
    job = {"compute": "20us", "rounds": 2}
    preset = rng.choice(list(MEAN_BYTES))
    entries: list[Settings] = [
        {"pattern": "moe", "sizes": budget // (4 * hosts * hosts * share), **job},
        {"pattern": "all-reduce", "sizes": budget // (4 * hosts * share), **job},
        {"pattern": "kv-cache", "sizes": budget // (8 * hosts * share), **job},
        {"pattern": "permutation", "sizes": budget // (2 * hosts * share), "rounds": 2},
        {"pattern": rng.choice(["incast", "gather"]), "sizes": budget // (4 * hosts * share), "rounds": 4},
        {"pattern": "all-to-all", "sizes": preset, "max_size": "1MB", "load": load},
        {"pattern": "all-to-all", "sizes": "w4", "max_size": "1MB", "load": load},
        {"pattern": "all-to-all", "sizes": rng.choice([8_000, 60_000]), "response": "4KB", "load": load},
    ]
    return rng.choice(entries)


def scenario(number: int) -> Settings:
    rng = random.Random(number)
    gbit, mtu = rng.choice([10, 25, 100, 400]), rng.choice([1_500, 1_500, 4_200, 9_000])
    topology, hosts, over, spare_link = draw_fabric(rng, gbit)
    topology |= {"link": f"{gbit}Gbit", "mtu": mtu, "link_delay": rng.choice(["0ns", "300ns", "2us"])}
    topology |= {"buffer": rng.choice(["256KiB", "1MiB", "8MiB"]), "switches": rng.choice(["p4", "p4", "stock"])}
    load = round(rng.choice([0.4, 0.75]) / over, 2)
    traffic = draw_traffic(rng, hosts, PACKETS * mtu, load)
    settings: Settings = {"backend": "sim", "topology": topology, "traffic": [traffic]}
    if "load" in traffic:
        size = MEAN_BYTES.get(traffic["sizes"]) or traffic["sizes"]
        settings["duration"] = f"{PACKETS * min(mtu, size // 2) * 8 / (hosts * gbit * load):.0f}ns"
    trouble = rng.choice(["none", "none", "none", "loss", "slow", "down"])
    if trouble == "loss":
        settings["faults"] = {"loss": rng.choice([0.0002, 0.005])}
    elif trouble != "none" and spare_link:
        change = {"state": "down"} if trouble == "down" else {"rate": f"{gbit * 1000 // 16}Mbit"}
        settings["events"] = [{"at": "10us", "link": spare_link, **change}]
        settings["controller"] = {"reroute_after": rng.choice(["50us", "1ms"])}
    return settings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("homafab", nargs="?", help="a release build")
    parser.add_argument("--first", type=int, default=1)
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--show", type=int, metavar="N")
    args = parser.parse_args()
    if args.show is not None:
        print(json.dumps(scenario(args.show)))
        return 0
    if not args.homafab:
        parser.error("name the homafab to run")

    failures = 0
    everything: list[float] = []
    for number in range(args.first, args.first + args.count):
        settings = {**scenario(number), "sweep": {"seed": list(range(1, args.seeds + 1))}}
        ours, theirs = (
            measure(args.homafab, {**settings, "transports": [n]}, args.seeds) for n in ["homa", "homa-linux"]
        )
        ratios = costs(ours, theirs)
        failures += not report(f"#{number:<4} {settings['traffic'][0]['pattern']:12}", ratios)
        everything += ratios.values()
    print(f"{failures} of {args.count} are over {TOLERANCE - 1:.0%} worse in some figure")
    print(f"The median of all {len(everything)} ratios is {statistics.median(everything):.2f}")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
