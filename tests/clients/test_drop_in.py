"""`homafab` under the name simple_switch_grpc, with the command lines of p4lang's tutorials."""

import re
import shlex
import struct
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAM = Path(__file__).parents[2] / "bmv2-tests" / "programs" / "control.json"
NAMESPACE = ["unshare", "--user", "--map-root-user", "--net"]
# The program logs its key, and with no entries sends it back by port 0.
FRAME = bytes(12) + b"\x88\xb6\x05\xfe" + bytes(44)
EXCHANGE = f"""
import socket
link = socket.socket(socket.AF_PACKET, socket.SOCK_RAW)
link.bind(("host", 0x88B6))
link.settimeout(20)
link.send({FRAME!r})
assert link.recv(100) == {FRAME!r}
"""


@pytest.fixture
def switch(binary, tmp_path):
    (tmp_path / "simple_switch_grpc").symlink_to(binary.resolve())
    return tmp_path / "simple_switch_grpc"


def test_it_runs_the_json_and_writes_logs_and_captures(switch, tmp_path):
    if subprocess.run([*NAMESPACE, "true"], check=False).returncode:
        pytest.skip("this user cannot make a network namespace")
    flags = "--pcap . --nanolog ipc:///tmp/log.ipc --log-file log --log-flush --dump-packet-data 14 --thrift-port 9090"
    target = "--grpc-server-addr localhost:50051 --cpu-port 510 --priority-queues 8"
    script = f"""
        echo 1 >/proc/sys/net/ipv6/conf/default/disable_ipv6
        ip link add host type veth peer port && for name in lo host port; do ip link set $name up; done
        ./simple_switch_grpc -i 0@port {flags} {shlex.quote(str(PROGRAM))} -- {target} 2>err &
        trap "kill -KILL $!" EXIT
        await() {{ timeout 20 sh -c "until grep -q '$1' $2; do sleep 0.05; done"; }}
        await ignoring err && "$0" -c "$1" && await sign log.txt
    """
    subprocess.run([*NAMESPACE, "sh", "-c", script, sys.executable, EXCHANGE], cwd=tmp_path, check=True, timeout=60)
    started = (tmp_path / "err").read_text()
    assert "device 0 serves P4Runtime on 127.0.0.1:50051, and runs" in started
    assert "ignoring --thrift-port, --nanolog:" in started
    dumps = [f"port 0 {side}, 60 bytes: {FRAME[:14].hex()}" for side in ("in", "out")]
    assert (tmp_path / "log.txt").read_text().splitlines() == [*dumps, "key 254 is -2 with a sign"]
    for side in ("in", "out"):
        capture = (tmp_path / f"port_{side}.pcap").read_bytes()
        order = "<" if capture[0] == 0xD4 else ">"
        assert (struct.unpack(order + "II", capture[32:40]), capture[40:]) == ((60, 60), FRAME)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--no-p4 -- --drop-port 255", "possible values: 511"),
        ("--no-p4 -- --priority-queues 9", "9 is not in 1..=8"),
        ("--no-p4 -- --load-modules aes.so", "unexpected argument '--load-modules'"),
        ("--no-p4 -- --grpc-server-ssl", "--grpc-server-cert"),
        ("missing.json", "missing.json: No such file"),
        ("/dev/null", "/dev/null: .*not BMv2 JSON"),
    ],
)
def test_what_it_cannot_do_is_refused_by_name(switch, flags, cause):
    arguments = [switch, "--grpc-addr", "127.0.0.1:0", *flags.split()]
    run = subprocess.run(arguments, capture_output=True, text=True, timeout=20, check=False)
    assert run.returncode == 2
    assert re.search(cause, run.stderr), run.stderr
