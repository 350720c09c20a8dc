"""The prompt of `mn --custom`, as a user types at it, inside namespaces that keep it from the machine."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BINARIES = Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")) / "debug"
CUSTOM = ROOT / "mininet" / "homafab_mininet" / "custom.py"

COMMANDS = """
pingall
iperf h1 h4
h1 homafab serve --interface h1-eth0 --port 4000 &
sh sleep 1
h4 homafab ping 10.0.0.1:4000 --interface h4-eth0 --size 20000 --count 3
sh homafab cutoffs push w2 --target 127.0.0.1:9559 && echo pushed-$?
h1 kill %homafab
exit
"""


@pytest.mark.parametrize(
    ("switch", "topology"),
    [("embedded", "star,4"), ("embedded", "dumbbell,2"), ("embedded", "leaf-spine,2,2,2"), ("bmv2", "dumbbell,2")],
)
def test_the_prompt(switch, topology):
    path = f"{BINARIES}:{os.environ['PATH']}"
    for tool in ["homafab", "mn", "iperf", "ethtool", "ping", *["simple_switch_grpc"] * (switch == "bmv2")]:
        if not shutil.which(tool, path=path):
            pytest.skip(f"{tool} is missing")
    session = subprocess.run(
        ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
        + ["mn", "--custom", CUSTOM, "--switch", f"{switch},rate=20Mbit", "--topo", topology],
        input=COMMANDS,
        env={**os.environ, "PATH": path, "PYTHONDONTWRITEBYTECODE": "1"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=180,
        check=False,
    ).stdout
    assert "0% dropped (12/12 received)" in session, session
    assert 0 < float(re.search(r"Results: \['([\d.]+) Mbits/sec", session).group(1)) <= 20, session
    assert "3 calls, 3 answered" in session and "pushed-0" in session, session
