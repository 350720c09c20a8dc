#!/usr/bin/env python3
"""Counts the messages and bytes of a trace by formula, replays it in the simulator, and fails if the two differ.

    validation/traces.py target/release/homafab FORMAT FILE --hosts N [--ranks N] [--requests N] [--max-size BYTES]

It shares no code with the lab's readers, and reads only clean files.
"""

import argparse
import csv
import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

CHUNK = 512 * 1024
# A small model, so that thousands of requests take seconds.
LAYERS, KV_BYTES_PER_TOKEN, TOKEN_BYTES = 4, 10, 100
CHAKRA_KINDS = ["allreduce", "reduce", "allgather", "gather", "scatter", "broadcast", "alltoall"]
CHAKRA_KINDS += ["reducescatter", "reducescatter", "barrier"]

# Messages and bytes.
Count = tuple[float, float]


def ceil(a: int, b: int) -> int:
    return -(-a // b)


def collective(kind: str, size: int, group: int, cap: int) -> Count:
    """What a whole group sends, on a fabric with no NVLink."""
    size = 1 if kind == "barrier" else max(min(size, cap), 1)
    if kind in ("broadcast", "reduce"):
        return (group - 1) * ceil(size, CHUNK), (group - 1) * size
    hops = {"allreduce": 2 * group, "barrier": 2 * group, "gather": 1, "scatter": 1}.get(kind, group) * (group - 1)
    share = ceil(size, group)
    return hops * ceil(share, CHUNK), hops * share


def in_groups(kind: str, size: int, group: int, ranks: int, cap: int) -> Count:
    messages, total = collective(kind, size, group, cap)
    return messages * ranks / group, total * ranks / group


def rows(path: Path, skip: int = 0) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()[skip:]))


def varint(data: bytes, at: int) -> tuple[int, int]:
    end = next(index for index in range(at, len(data)) if data[index] < 0x80) + 1
    return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[at:end])), end


def fields(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    """Each protobuf field's number, with its value as an integer or as bytes."""
    at = 0
    while at < len(data):
        key, at = varint(data, at)
        value, at = varint(data, at) if key & 7 in (0, 2) else (8 if key & 7 == 1 else 4, at)
        length = value if key & 7 else 0
        yield key >> 3, value, data[at : at + length]
        at += length


def chakra_nodes(path: Path) -> Iterator[tuple[int, dict[bytes, int]]]:
    """Each node's type, and its attributes."""
    data = path.read_bytes()
    at = sum(varint(data, 0))
    while at < len(data):
        length, at = varint(data, at)
        node = list(fields(data[at : at + length]))
        at += length
        attributes = [list(fields(raw)) for number, _, raw in node if number == 10]
        kind = next((value for number, value, _ in node if number == 3), 0)
        yield kind, {attribute[0][2]: attribute[-1][1] for attribute in attributes}


def chakra(path: Path, copies: int | None, cap: int) -> Iterator[Count]:
    """Every collective is taken to span all ranks."""
    files = list(path.parent.glob(path.name.rsplit(".", 2)[0] + ".*.et"))
    ranks = copies or len(files)
    for file in files:
        for kind, attributes in chakra_nodes(file):
            size = attributes.get(b"comm_size")
            if size is not None and kind == 5:
                yield 1, min(size, cap)
            elif size is not None and kind == 7 and file == path:
                name = CHAKRA_KINDS[attributes[b"comm_type"]]
                yield collective(name, size * (ranks if name.endswith("gather") else 1), ranks, cap)


def simai(path: Path, ranks: int | None, hosts: int, cap: int) -> Iterator[Count]:
    header, _, *layers = path.read_text().splitlines()
    keys = {key: int(value) for key, value in re.findall(r"(\w+): (\d+)", header)}
    ranks = ranks or keys.get("all_gpus", hosts)
    tensor, expert = keys["model_parallel_NPU_group"], keys.get("ep", 1)
    data = ranks // tensor // keys.get("pp", 1)
    for words in filter(None, map(str.split, layers)):
        for column, usual in [(3, tensor), (6, tensor), (9, data)]:
            (kind, _, suffix), size = words[column].lower().partition("_"), int(words[column + 1])
            if kind != "none" and size > 0:
                yield in_groups(kind, size, {"": usual, "ep": expert, "dp_ep": data // expert}[suffix], ranks, cap)


def count(args: argparse.Namespace) -> Iterator[Count]:
    path, cap = args.file, args.max_size
    if args.format == "csv":
        for row in rows(path):
            yield 1, min(int(row["bytes"]), cap) + min(int(row.get("response_bytes") or 0), cap)
    elif args.format in ("htsim", "goal"):
        for size in re.findall(r"\b(?:size|send) (\d+)", path.read_text()):
            yield 1, min(int(size), cap)
    elif args.format == "chakra":
        yield from chakra(path, args.ranks, cap)
    elif args.format == "simai":
        yield from simai(path, args.ranks, args.hosts, cap)
    elif args.format == "aicb":
        for row in rows(path, skip=1):
            kind = row["comm_type"].split(".")[1].replace("_", "")
            if kind not in ("epochend", "computation"):
                one = in_groups(kind, int(row["msg_size"]), int(row["comm_group_size"]), args.hosts, cap)
                yield from [one] * int(row["count"])
    else:
        if args.format == "azure":
            requests = [(int(row["ContextTokens"]), int(row["GeneratedTokens"])) for row in rows(path)]
        else:
            lines = map(json.loads, path.read_text().splitlines())
            requests = [(line["input_length"], line["output_length"]) for line in lines]
        for prompt, output in requests[: args.requests]:
            yield LAYERS, LAYERS * min(ceil(prompt * KV_BYTES_PER_TOKEN, LAYERS), cap)
            yield max(output - 1, 0), max(output - 1, 0) * 2 * min(TOKEN_BYTES, cap)


def replay(args: argparse.Namespace) -> Count:
    """What completed, by `messages.csv`."""
    entry = {"pattern": "trace", "file": str(args.file.resolve()), "format": args.format, "max_size": args.max_size}
    entry |= {key: value for key, value in [("ranks", args.ranks), ("requests", args.requests)] if value}
    if args.format in ("mooncake", "azure"):
        entry |= {"pattern": "inference", "layers": LAYERS, "kv_bytes_per_token": KV_BYTES_PER_TOKEN}
        entry |= {"token_bytes": TOKEN_BYTES, "speed": 1000, "prefill_rate": 1e8, "token_time": "20us"}
    star = {"hosts": args.hosts}
    clos = {"leaves": ceil(args.hosts, 32), "hosts_per_leaf": 32, "spines": 8, "uplink": "1600Gbit"}
    topology = {**(star if args.hosts <= 128 else clos), "link": "400Gbit", "mtu": 9000}
    with tempfile.TemporaryDirectory() as folder:
        experiment, out = Path(folder, "e.yaml"), Path(folder, "out")
        experiment.write_text(json.dumps({"topology": topology, "transports": ["homa"], "traffic": [entry]}))
        command = [args.homafab, "run", experiment, "--backend", "sim", "--threads", "1", "--out", out]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        with (out / "messages.csv").open() as file:
            completed = (row for row in csv.DictReader(file) if row["status"] == "completed")
            sizes = [int(row["bytes"]) + int(row["response_bytes"] or 0) for row in completed]
    return len(sizes), sum(sizes)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("homafab")
    parser.add_argument("format", choices=["csv", "htsim", "goal", "chakra", "simai", "aicb", "mooncake", "azure"])
    parser.add_argument("file", type=Path)
    parser.add_argument("--hosts", type=int, required=True)
    parser.add_argument("--ranks", type=int)
    parser.add_argument("--requests", type=int)
    parser.add_argument("--max-size", type=int, default=1 << 40)
    args = parser.parse_args()
    counted = tuple(round(sum(column)) for column in zip(*count(args), strict=True))
    replayed = replay(args)
    verdict = "the same" if counted == replayed else f"but {replayed[0]} and {replayed[1]}"
    print(f"{args.file.name}: {counted[0]} messages and {counted[1]} bytes counted, {verdict} replayed")
    return int(counted != replayed)


if __name__ == "__main__":
    sys.exit(main())
