#!/usr/bin/env python3
"""Holds Homa to the goals of docs/extensions.md, which experiments/goals.yaml races.

validation/goals.py table target/release/homafab      # prints each goal, and exits with 1 if any is missed
validation/goals.py ablate target/release/homafab     # turns each of Homa's mechanisms off in turn
validation/goals.py tune target/release/homafab       # as race.py does
"""

import argparse
import json
import math
import re
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from race import EXPERIMENTS, Column, Race, read, row, run_file, tune
from rivals import RIVALS, Run


@dataclass(frozen=True)
class Goal:
    column: Column
    # The most that Homa's figure may be, over the best rival's if the case has any.
    most: float
    rival: str | None = None


CALLS = Column("Calls beside bulk, P99", "calls", "calls", "p99_us")
RACED = [
    Goal(CALLS, 1.1),
    Goal(CALLS, 1 / 3, "uet"),
    Goal(Column("W5, mean", "bulk", "w5", "mean_us"), 0.8),
    *(
        Goal(Column(f"{title}, {kind} switches", f"{case}-{kind.lower()}", "permutation", "finish_us"), 1.05)
        for case, title in [("slow", "Two slow links"), ("dead", "A dead link")]
        for kind in ["P4", "stock"]
    ),
    *(
        Goal(Column(f"{percent}% loss, P99 of {title}", f"loss-{percent}", traffic, "p99_us"), 1)
        for percent in ["0.1", "1", "5"]
        for traffic, title in [("calls", "calls"), ("w4", "W4")]
    ),
]
ALONE = [Goal(Column(f"W{n}, short P99 slowdown", f"w{n}", "all", "shorter_half.p99_slowdown"), 2) for n in range(1, 6)]
RACE = Race(EXPERIMENTS / "goals.yaml", list(dict.fromkeys(goal.column for goal in RACED)), {"calls"})
CORE_BUFFER_GOAL = 1 / 12
WITHOUT_GOALS = [
    Column("MoE step", "moe", "moe", "steps.mean_us"),
    Column("Calls beside MoE, P99", "moe", "calls", "p99_us"),
    Column("Overloaded core, longest tenth's P50", "core", "w4", "longest_tenth.p50_slowdown"),
]

MECHANISMS = {
    "The latency rule": "controller: { rule: paper }",
    "ECN": "homa: { ecn: false }",
    "Trimming": "homa: { trim: false }",
    "Incast control": "homa: { incast_control: false }",
    "Learning paths": "homa: { learn_paths: false }",
    "Fast repair": "homa: { fast_repair: false }",
    "Grant steps": "homa: { grant_step: 0B }",
}


def core_figures(out: Path, case: str) -> list[list[float]]:
    """The fullest port between switches, the goodput and the long messages' median slowdown, each for every seed."""
    runs: list[Run] = [json.loads(f.read_text())["runs"][0] for f in sorted(out.glob(f"{case}_seed=*/results.json"))]
    return [
        [max(link["peak_buffer_bytes"] for link in run["links"] if link["a"].startswith("leaf")) for run in runs],
        [run["traffic"][0]["goodput_bps"] for run in runs],
        [run["traffic"][0]["longest_tenth"]["p50_slowdown"] for run in runs],
    ]


def judge(title: str, against: str, ours: list[float], theirs: list[float], most: float | None) -> bool:
    ratio, ratios = mean(ours) / mean(theirs), [a / b for a, b in zip(ours, theirs, strict=True)]
    is_met = most is None or ratio <= most
    spread, goal = f"{min(ratios):.2f} to {max(ratios):.2f}", f"{most:.2f}" if most else ""
    row(title, against, ("{:.2f}" if is_met else "**{:.2f}**").format(ratio), spread, goal)
    return is_met


def table(homafab: str, out: Path) -> bool:
    run_file(homafab, RACE.file, out)
    values, met = read(out, RACE.columns + [goal.column for goal in ALONE]), []
    print("| Case | Against | Homa's figure over that | Seeds' range | Goal |\n|---|---|---:|---:|---:|")
    for goal in RACED + ALONE:
        ours = values["homa"][goal.column]
        rivals = {name: own[goal.column] for name, own in values.items() if name != "homa" and goal.column in own}
        best = goal.rival or min(rivals, key=lambda name: mean(rivals[name]), default=None)
        against, theirs = (f"`{best}`", rivals[best]) if best else ("An idle network", [1.0] * len(ours))
        met.append(judge(goal.column.title, against, ours, theirs, goal.most))
    titles = ["Overloaded core, its peak queue", "Its goodput", "Its longest tenth, P50"]
    figures = zip(titles, core_figures(out, "core"), core_figures(out, "core-plain"), strict=True)
    for (title, ours, theirs), most in zip(figures, [CORE_BUFFER_GOAL, None, None], strict=True):
        met.append(judge(title, "Plain Homa", ours, theirs, most))
    return all(met)


def ablate(homafab: str, out: Path) -> None:
    """With seeds 1 and 2."""
    text = RACE.file.read_text().partition("  - name: core-plain\n")[0].replace("[1, 2, 3, 4, 5]", "[1, 2]")
    text = re.sub(r"^    transports:.*\n", "", text, flags=re.MULTILINE)
    columns = RACE.columns + [goal.column for goal in ALONE] + WITHOUT_GOALS

    def figures(number: int, keys: str) -> dict[Column, float]:
        (file := out / f"{number}.yaml").write_text(f"{keys}\n{text}")
        run_file(homafab, file, out / str(number))
        return {column: mean(seeds) for column, seeds in read(out / str(number), columns)["homa"].items()}

    out.mkdir(exist_ok=True)
    whole = figures(0, "")
    print("| Without | The figure that suffers most | By | The one that gains most | By |\n|---|---|---:|---|---:|")
    for number, (name, keys) in enumerate(MECHANISMS.items(), 1):
        ratios = sorted((value / whole[column], column.title) for column, value in figures(number, keys).items())
        (least, gains), (most, suffers) = ratios[0], ratios[-1]
        row(name, suffers, "Messages fail" if math.isinf(most) else f"{most:.2f}x", gains, f"{least:.2f}x")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["table", "ablate", "tune"])
    parser.add_argument("homafab")
    parser.add_argument("--out", type=Path, help="keep the results here, and run only what it lacks")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        out = args.out or Path(folder, "out")
        if args.action == "table":
            return 0 if table(args.homafab, out) else 1
        if args.action == "ablate":
            ablate(args.homafab, out)
        else:
            tune(args.homafab, RACE, [column.case for column in RACE.columns], list(RIVALS))
    return 0


if __name__ == "__main__":
    sys.exit(main())
