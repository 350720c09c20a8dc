"""The prompt of `mn --custom`, as a user types at it, inside namespaces that keep it from the machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pexpect
import pytest

ROOT = Path(__file__).parents[2]
BINARIES = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"
CUSTOM = ROOT / "mininet" / "homafab_mininet" / "custom.py"
# When mn fails it kills processes by name and deletes files in /tmp, so it gets processes and a /tmp of its own.
UNSHARE = ["--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
# The checkout and the binaries may be under /tmp, so they are mounted again where they were.
PREPARE = """
exec 3<"$1" 4<"$2"
mount -t tmpfs tmpfs /tmp
mkdir -p "$1" "$2"
mount --no-canonicalize --rbind /proc/self/fd/3 "$1"
mount --no-canonicalize --rbind /proc/self/fd/4 "$2"
exec 3<&- 4<&-
ip link set lo up
shift 2
"$@"
"""
APART = [*UNSHARE, "sh", "-ec", PREPARE, "sh", str(ROOT), str(BINARIES)]


@pytest.mark.parametrize(
    ("switch", "topology"),
    [("embedded", "star,4"), ("embedded", "dumbbell,2"), ("embedded", "leaf-spine,2,2,2"), ("bmv2", "dumbbell,2")],
)
def test_the_prompt(switch, topology):
    path = f"{BINARIES}:{os.environ['PATH']}"
    for tool in ["homafab", "mn", "iperf", "ethtool", "ping", *["simple_switch_grpc"] * (switch == "bmv2")]:
        if not shutil.which(tool, path=path):
            pytest.skip(f"{tool} is missing")
    probe = ["unshare", *UNSHARE, "ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
    if subprocess.run(probe, check=False).returncode:
        pytest.skip("user namespaces are forbidden")
    command = ["mn", "--custom", str(CUSTOM), "--switch", f"{switch},rate=20Mbit", "--topo", topology]
    environment = {**os.environ, "PATH": path, "HOME": "/tmp", "PYTHONDONTWRITEBYTECODE": "1"}
    with pexpect.spawn("unshare", APART + command, env=environment, encoding="utf-8", timeout=40) as mn:

        def enter(line):
            mn.sendline(line)
            mn.expect("mininet> ")
            return mn.before

        mn.expect("mininet> ")
        assert "0% dropped (12/12 received)" in enter("pingall")
        assert 0 < float(re.search(r"Results: \['([\d.]+) Mbits/sec", enter("iperf h1 h4")).group(1)) <= 20
        enter("h1 homafab serve --interface h1-eth0 --port 4000 & sleep 1")
        assert "3 calls, 3 answered" in enter("h4 homafab ping 10.0.0.1:4000 --interface h4-eth0 --size 20KB --count 3")
        assert "pushed-0" in enter("sh homafab cutoffs push w2 --target 127.0.0.1:9559; echo pushed-$?")
        mn.sendline("exit")
        mn.expect("completed in")
