"""The prompt of `mn --custom`, as a user types at it, inside namespaces that keep it from the machine."""

import contextlib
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


@contextlib.contextmanager
def prompt(switch, topology):
    """Starts mn, and gives a function that types a line and returns what it printed."""
    path = f"{BINARIES}:{os.environ['PATH']}"
    for tool in ["homafab", "mn", "iperf", "ethtool", "ping", *["simple_switch_grpc"] * (switch == "bmv2")]:
        if not shutil.which(tool, path=path):
            pytest.skip(f"{tool} is missing")
    probe = ["unshare", *UNSHARE, "ip", "link", "add", "near", "type", "veth", "peer", "name", "far"]
    if subprocess.run(probe, check=False).returncode:
        pytest.skip("user namespaces are forbidden")
    command = ["mn", "--custom", str(CUSTOM), "--switch", f"{switch},rate=20Mbit", "--topo", topology]
    environment = {**os.environ, "PATH": path, "HOME": "/tmp", "PYTHONDONTWRITEBYTECODE": "1"}
    environment.pop("DISPLAY", None)
    with pexpect.spawn("unshare", APART + command, env=environment, encoding="utf-8", timeout=40) as mn:

        def enter(line):
            mn.sendline(line)
            mn.expect("mininet> ")
            return mn.before

        mn.expect("mininet> ")
        yield enter
        mn.sendline("exit")
        mn.expect("completed in")


def reaches(enter, source, target):
    """Whether a ping is answered within a second."""
    return re.search(r"\d+ bytes from", enter(f"{source} ping -c1 -i0.2 -w1 {target}")) is not None


@pytest.mark.parametrize(
    ("switch", "topology"),
    [("embedded", "star,4"), ("embedded", "dumbbell,2"), ("embedded", "leaf-spine,2,2,2"), ("bmv2", "dumbbell,2")],
)
def test_the_prompt(switch, topology):
    with prompt(switch, topology) as enter:
        assert "0% dropped (12/12 received)" in enter("pingall")
        assert 0 < float(re.search(r"Results: \['([\d.]+) Mbits/sec", enter("iperf h1 h4")).group(1)) <= 20
        enter("h1 homafab serve --interface h1-eth0 --port 4000 & sleep 1")
        assert "3 calls, 3 answered" in enter("h4 homafab ping 10.0.0.1:4000 --interface h4-eth0 --size 20KB --count 3")
        assert "pushed-0" in enter("sh homafab cutoffs push w2 --target 127.0.0.1:9559; echo pushed-$?")


@pytest.mark.parametrize("switch", ["embedded", "bmv2"])
def test_switches_and_links_stop_and_start(switch):
    with prompt(switch, "dumbbell,2") as enter:
        assert "0% dropped (12/12 received)" in enter("pingall")
        # One switch comes back while the other is still stopped.
        for line in ["switch s1 stop", "switch s1 stop", "switch s2 stop", "switch s1 start"]:
            assert "Error" not in enter(line)
        assert reaches(enter, "h1", "h2")
        assert not reaches(enter, "h1", "h4")
        assert "s2 is stopped" in enter("dpctl show")

        # A restart leaves the other switch's entries alone, and starting a switch that runs changes nothing.
        show = "sh homafab cutoffs show --target 127.0.0.1:9559 --format json | tr -d ' \\n'"
        cutoffs = [enter(show)]
        enter("sh homafab cutoffs push w1 --target 127.0.0.1:9559")
        cutoffs.append(enter(show))
        enter("switch s2 start")
        enter("switch s1 start")
        cutoffs.append(enter(show))
        first, pushed, last = (re.search(r'"cutoffs":(\[.*?\]|\{.*?\})', shown).group(1) for shown in cutoffs)
        assert first != pushed == last
        assert reaches(enter, "h1", "h4")

        for link in ["s1 s2", "h1 s1"]:
            enter(f"link {link} down")
            assert not reaches(enter, "h1", "h4")
            assert reaches(enter, "h3", "h4")
            assert ", down" in enter("dpctl show")
            enter(f"link {link} up")
            assert reaches(enter, "h1", "h4")
        assert "0% dropped (12/12 received)" in enter("pingall")


def test_the_other_commands_answer_and_none_ends_mn():
    with prompt("embedded", "star,2") as enter:
        for line, answer in [
            ("dpctl", "usage"),
            ("dpctl show", r"device 1 on 127\.0\.0\.1:9559\s+port 1: s1-eth1 to h1-eth0, up"),
            ("dpctl dump-flows", r"10\.0\.0\.2/32"),
            ("dpctl dump-ports", r"(?s)s1-eth2.*RX:"),
            ("dpctl log", "serves P4Runtime"),
            ("dpctl add-flow actions=drop", "no OpenFlow"),
            ("nodes", "h1 h2 s1"),
            ("net", "h1 h1-eth0:s1-eth1"),
            ("ports", "s1-eth2:2"),
            ("intfs", "s1: lo,s1-eth1,s1-eth2"),
            ("links", r"h2-eth0<->s1-eth2 \(OK OK\)"),
            ("dump", "<EmbeddedSwitch"),
            ("wait", r"connect\s+s1"),
            ("time pingpair", r"(?s) 0% dropped.*Elapsed"),
            ("pingallfull", "h2->h1: 1/1"),
            ("py net.iperf(l4Type='UDP', udpBw='1M', seconds=1)", r"\['1M', '[\d.]+ .bits/sec', '[\d.]+ .bits/sec'\]"),
            ("xterm h1", "Cannot connect to display"),
            ("x nobody", "KeyError"),
            ("link h1 s1 down", ""),
            ("iperf h1 h2", "iperf failed"),
        ]:
            assert re.search(answer, enter(line)), line
