#!/usr/bin/env python3
"""The race of docs/rivals.md, which is experiments/rivals.yaml.

    validation/race.py table target/release/homafab      # runs it, and prints the manual's tables
    validation/race.py tune target/release/homafab       # finds each rival's best settings, and writes them into it

Tuning is the search of rivals.py, with seed 1. It takes the setting with the lowest product of the case's figures. In
a case that is about short messages, that may cost at most 3% of the goodput that the rival has at its defaults.
"""

import argparse
import functools
import json
import math
import re
import subprocess
import sys
import tempfile
import textwrap
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from rivals import RIVALS, Run, best_of, short_p99_and_goodput, simulate, sweep

EXPERIMENTS = Path(__file__).parent.parent / "experiments"
TUNING = "    per_transport:\n"


@dataclass(frozen=True)
class Column:
    title: str
    case: str
    traffic: str
    # Its path in results.json.
    figure: str

    def of(self, run: Run) -> float:
        """Infinite if a message failed."""
        value = next(entry for entry in run["traffic"] if entry["name"] == self.traffic)
        if value["completed"] != value["sent"]:
            return math.inf
        for key in self.figure.split("."):
            value = value[key]
        return float(value)


COLUMNS = [
    Column("W4: short P99", "w4-short", "w4", "shorter_half.p99_us"),
    Column("W4: mean", "w4-long", "w4", "mean_us"),
    Column("Incast: calls' P99", "incast-short", "calls", "p99_us"),
    Column("Incast: mean", "incast-long", "bulk", "mean_us"),
    Column("Incast: last", "incast-long", "bulk", "max_us"),
    Column("Slow links: last", "slow-links", "permutation", "finish_us"),
    Column("MoE step", "moe", "moe", "steps.mean_us"),
    Column("All-reduce", "all-reduce", "rings", "steps.mean_us"),
    Column("First token: mean", "inference-first-token", "chat", "inference.ttft_mean_us"),
    Column("Later tokens: P99", "inference-later-tokens", "chat", "inference.tbt_p99_us"),
]


@dataclass(frozen=True)
class Race:
    file: Path
    columns: list[Column]
    about_short_messages: set[str]


RACE = Race(EXPERIMENTS / "rivals.yaml", COLUMNS, {"w4-short", "incast-short"})


def tune_case(homafab: str, race: Race, common: str, case: str, rivals: list[str]) -> str:
    """Returns the case's text with these rivals' lines replaced."""
    keys, _, tuning = case.partition(TUNING)
    first, rest = keys.split("\n", 1)
    name = first.removeprefix("  - name: ")
    lines = dict(line.strip().split(": ", 1) for line in tuning.splitlines())

    def measure(enough_goodput: float, run: Run) -> tuple[float, float]:
        figures = [column.of(run) for column in race.columns if column.case == name]
        return math.prod(figures) ** (1 / len(figures)), min(short_p99_and_goodput(run)[1], enough_goodput)

    # A case may race only some of the rivals.
    own = re.search(r"^ +transports: \[(.*)\]\n", rest, flags=re.MULTILINE)
    keys_of_case = textwrap.dedent(rest.replace(own[0], "") if own else rest)
    if keys_of_case.startswith("topology:"):
        common = re.sub(r"^topology:.*\n", "", common, flags=re.MULTILINE)
    text = common + keys_of_case
    for rival in (rival for rival in rivals if not own or rival in own[1].split(", ")):
        default = simulate(homafab, text, rival, ())
        assert default is not None
        # In so short a run, goodput rests on the last long message. A lucky trial must not rule the others out.
        enough = short_p99_and_goodput(default["runs"][0])[1] if name in race.about_short_messages else 0.0
        trials = sweep(homafab, text, rival, functools.partial(measure, enough))
        best = best_of(trials)
        lines[rival] = ", ".join(f"{key.split('.')[1]}: {value}" for key, value in best.settings.items())
        lines[rival] = f"{{ {lines[rival]} }}" if best.settings else ""
        print(f"{name}, {rival}: from {trials[0].cost:.3g} to {best.cost:.3g} us {lines[rival]}", flush=True)
    tuning = "".join(f"      {rival}: {lines[rival]}\n" for rival in RIVALS if lines.get(rival))
    return keys + (TUNING + tuning if tuning else "")


def tune(homafab: str, race: Race, names: list[str], rivals: list[str]) -> None:
    head, *cases = re.split(r"^(?=  - name: )", race.file.read_text(), flags=re.MULTILINE)
    common = re.sub(r"^(transports|sweep|cases):.*\n", "", head, flags=re.MULTILINE)
    for index, case in enumerate(cases):
        if case.split()[2] in names:
            cases[index] = tune_case(homafab, race, common, case, rivals)
            race.file.write_text(head + "".join(cases))


def read(out: Path, columns: list[Column]) -> dict[str, dict[Column, list[float]]]:
    """For each transport and column, a value for each seed."""
    values: dict[str, dict[Column, list[float]]] = {}
    for column in columns:
        for file in sorted(out.glob(f"{column.case}_seed=*/results.json")):
            for run in json.loads(file.read_text())["runs"]:
                values.setdefault(run["transport"], {}).setdefault(column, []).append(column.of(run))
    return values


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |")


def micros(value: float) -> str:
    if math.isinf(value):
        return "fails"
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}"


def print_tables(values: dict[str, dict[Column, list[float]]]) -> None:
    means = {name: {column: mean(seeds) for column, seeds in own.items()} for name, own in values.items()}
    homa, rivals = means["homa"], [name for name in means if not name.startswith("homa")]
    row("Microseconds", *(column.title for column in COLUMNS))
    print("|---|" + "---:|" * len(COLUMNS))
    for name, own in means.items():
        row(f"`{name}`", *(("**{}**" if own[c] < homa[c] else "{}").format(micros(own[c])) for c in COLUMNS))
    print("\n| Figure | Best rival | Its time over Homa's | Seeds' range | Rivals that beat Homa |")
    print("|---|---|---:|---:|---:|")
    for column in COLUMNS:
        times = {name: means[name][column] for name in rivals}
        best = min(times, key=times.__getitem__)
        ratios = [theirs / ours for theirs, ours in zip(values[best][column], values["homa"][column], strict=True)]
        ratio = ("**{:.2f}x**" if times[best] < homa[column] else "{:.2f}x").format(times[best] / homa[column])
        winners = sum(time < homa[column] for time in times.values())
        row(column.title, f"`{best}`", ratio, f"{min(ratios):.2f} to {max(ratios):.2f}", str(winners))


def run_file(homafab: str, file: Path, out: Path) -> None:
    """Runs what `out` lacks."""
    ran = subprocess.run([homafab, "run", file, "--out", out], capture_output=True, text=True, check=False)
    if ran.returncode != 0:
        sys.exit(ran.stderr)


def table(homafab: str, out: Path) -> None:
    run_file(homafab, RACE.file, out)
    print_tables(read(out, COLUMNS))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("action", choices=["table", "tune"])
    parser.add_argument("homafab")
    parser.add_argument("--out", type=Path, help="table: keep the results here, and run only what it lacks")
    cases = list(dict.fromkeys(column.case for column in COLUMNS))
    parser.add_argument("--cases", nargs="+", choices=cases, default=cases, help="tune: only these")
    parser.add_argument("--rivals", nargs="+", choices=RIVALS, default=list(RIVALS), help="tune: only these")
    args = parser.parse_args()
    if args.action == "tune":
        tune(args.homafab, RACE, args.cases, args.rivals)
    else:
        with tempfile.TemporaryDirectory() as folder:
            table(args.homafab, args.out or Path(folder, "out"))


if __name__ == "__main__":
    main()
