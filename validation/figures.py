#!/usr/bin/env python3
"""Measures the manual's figures again, each by the method that the manual gives for it.

    validation/figures.py target/release/homafab [PART...]
    validation/figures.py --list

Each part's output goes to target/figures/PART.txt, and its races' folders beside that. The part `w4-100g` also redraws
the README's chart. A part whose tool is missing is reported as skipped. All of them take about two hours, and the live
ones need two idle cores.
"""

import argparse
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple, TextIO

ROOT = Path(__file__).resolve().parents[1]
OUT = ROOT / "target/figures"


class Bench(NamedTuple):
    """Where one part works."""

    homafab: str
    folder: Path
    log: TextIO

    def call(self, *command: str | Path) -> int:
        print("$", *command, file=self.log, flush=True)
        return subprocess.run(command, cwd=ROOT, stdout=self.log, stderr=subprocess.STDOUT, check=False).returncode


Step = Callable[[Bench], int]


def races(*experiments: str, seeds: Iterable[int] = ()) -> Step:
    """Runs each experiment, which may have options after its name. With seeds, it also sums them up."""

    def step(bench: Bench) -> int:
        failures = 0
        for experiment in experiments:
            command, out = [bench.homafab, "run", *experiment.split()], bench.folder / "_".join(experiment.split())
            if not seeds:
                failures += bench.call(*command, "--out", out) != 0
                continue
            for seed in seeds:
                failures += bench.call(*command, "--seed", str(seed), "--out", out / str(seed)) != 0
            folders = [out / str(seed) for seed in seeds]
            failures += bench.call(bench.homafab, "report", *folders, "--out", out / "all") != 0
        return failures

    return step


def script(name: str, *before: str, after: Iterable[str] = ()) -> Step:
    return lambda bench: bench.call(ROOT / "validation" / name, *before, bench.homafab, *after)


def command(line: str) -> Step:
    return lambda bench: bench.call(*line.split())


def against_htsim(bench: Bench) -> int:
    programs = [shutil.which(name) or name for name in ["htsim_uec", "htsim_roce"]]
    return sum(script("htsim.py", after=[program])(bench) != 0 for program in programs)


def redraw_chart(bench: Bench) -> int:
    report = (bench.folder / "w4-100g/1/report.html").read_text()
    figure = re.search(r"P99 slowdown of [^<]*, by size.*?(<svg .*?</svg>)", report, re.DOTALL)
    if figure is None:
        return 1
    (ROOT / "docs/w4-100g.svg").write_text(figure[1] + "\n")
    return 0


class Part(NamedTuple):
    page: str
    steps: list[Step]
    needs: str = ""


PARTS = {
    "incast": Part("results", [races("incast", seeds=range(1, 11)), races("rounds", "one-priority", "incast-ecn")]),
    "shapes": Part("results", [races("faults", "leaf-spine", "closed-loop")]),
    "mininet": Part("results", [races("incast --backend mininet")], "mn"),
    "docker": Part("results", [races("incast --backend docker")], "docker"),
    "bmv2": Part(
        "results",
        [races("incast-bmv2 --switch bmv2", "incast-bmv2 --switch bmv2 --backend mininet")],
        "simple_switch_grpc",
    ),
    "speed": Part("results", [command("cargo bench --bench speed"), command("cargo bench -p homafab-proto")]),
    "host-model": Part("results", [script("hosts.py")]),
    "defaults": Part(
        "results",
        [
            script("rivals.py"),
            *(script("rivals.py", after=[name]) for name in ["w4-100g", "ai-jobs", "rdma-incast", "rdma-ai"]),
        ],
    ),
    "paper": Part("results", [races("paper", "ablations")]),
    "w4-100g": Part("results", [races("w4-100g", seeds=range(1, 4)), redraw_chart]),
    "ai": Part("results", [races("ai-jobs", "ai-cluster")]),
    "accuracy": Part("results", [races("incast --backend sim", seeds=range(1, 6))]),
    "ns-3": Part("results", [script("dctcp.py")], "/usr/include/ns3"),
    "tofino": Part("results", [command("p4src/compile --tofino target/figures/tofino/build")], "p4c-barefoot"),
    "rivals": Part("rivals", [script("race.py", "table")]),
    "htsim": Part("rivals", [against_htsim], "htsim_uec"),
    "rdma": Part("rdma", [races("rdma-incast", "rdma-ai", "pfc-victim", "dcqcn-sharing", "rdma-live")]),
    "goals": Part("extensions", [script("goals.py", "table"), script("goals.py", "ablate")]),
    "costs": Part(
        "extensions", [script("search.py"), script("extensions.py", after=["--variants", "default", "no-trim"])]
    ),
    "extensions": Part(
        "extensions",
        [
            races(
                "big-incast",
                "big-gather",
                "congested-core",
                "extensions",
                "small-incast",
                "small-core",
                seeds=range(1, 6),
            )
        ],
    ),
}


def measure(name: str, homafab: str) -> str:
    part, folder = PARTS[name], OUT / name
    if part.needs and not (shutil.which(part.needs) or Path(part.needs).is_dir()):
        return f"skipped, since {part.needs} is missing"
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    with (OUT / f"{name}.txt").open("w") as log:
        statuses = [step(Bench(homafab, folder, log)) for step in part.steps]
    # A check exits with 1 when it misses a goal, as the manual says that some do.
    return "done, with a missed goal or an error" if any(statuses) else "done"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("homafab", nargs="?", default="homafab")
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--list", action="store_true", help="name each part, and the page that has its figures")
    args = parser.parse_args()
    if unknown := [name for name in args.parts if name not in PARTS]:
        parser.error(f"there is no part {unknown[0]}: see --list")
    if args.list:
        for name, part in PARTS.items():
            print(f"{name:12} docs/{part.page}.md")
        return
    homafab = shutil.which(args.homafab) or sys.exit(f"there is no program {args.homafab}")
    for name in args.parts or PARTS:
        print(f"{name}: ", end="", flush=True)
        print(measure(name, str(Path(homafab).resolve())))


if __name__ == "__main__":
    main()
