"""Other people's decoders on our RDMA packets."""

import os
import shutil
import subprocess
from collections import Counter
from pathlib import Path

import pytest

HOMAFAB = Path(os.environ.get("CARGO_TARGET_DIR", Path(__file__).parents[2] / "target")) / "debug" / "homafab"
EXPERIMENT = """
topology: { hosts: 5, link: 100Mbit, buffer: 64KiB }
transports: [roce, roce-v1, iwarp]
duration: 50ms
timeout: 30s
traffic:
  - { pattern: incast, sizes: 100001, rounds: 1, fan_in: 4 }
  - { pattern: fan-in, sizes: 50B, rate: 500/s, response: 7B }
"""


def has_namespaces():
    """Asks other tools than homafab, a fault in which must fail these tests and not skip them."""
    veth = "ip link add near type veth peer name far"
    return subprocess.run(f"unshare -n {veth} || unshare -rn {veth}", shell=True, check=False).returncode == 0


@pytest.fixture(scope="module", params=["sim", "netns"])
def captures(request, tmp_path_factory):
    if not HOMAFAB.exists():
        pytest.skip("homafab has not been built: run `cargo build`")
    if request.param == "netns" and not has_namespaces():
        pytest.skip("network namespaces are forbidden")
    folder = tmp_path_factory.mktemp(request.param)
    (folder / "e.yaml").write_text(EXPERIMENT)
    subprocess.check_call([HOMAFAB, "run", "e.yaml", "--backend", request.param, "--pcap", "--out", "out"], cwd=folder)
    return folder / "out"


def tshark(capture, *fields):
    """How often each combination of the fields occurs, once it has seen that nothing is malformed."""
    if not shutil.which("tshark"):
        pytest.skip("tshark is missing")
    # Our payloads are random, and are none of the protocols that tshark would guess at.
    guesses = ["rpcordma", "smb_direct", "iser", "nvme-rdma", "smc", "lnet", "fcoib", "infiniband_sdp"]
    command = ["tshark", "-r", capture, "-o", "tcp.try_heuristic_first:TRUE"]
    command += [f"--disable-protocol={name}" for name in guesses]
    flawed = subprocess.check_output([*command, "-Y", "_ws.malformed || _ws.expert.severity >= error"], text=True)
    assert flawed == ""
    rows = subprocess.check_output([*command, "-T", "fields", *(f"-e{field}" for field in fields)], text=True)
    return Counter(tuple(row.split("\t")) for row in rows.splitlines())


def test_tshark_decodes_roce_and_its_notifications_and_pauses(captures):
    for name, notifications in [("roce", {"129"}), ("roce-v1", set())]:
        seen = tshark(captures / f"{name}.pcap", "infiniband.bth.opcode", "macc.cbfc.enbv")
        assert {opcode for opcode, _ in seen} == {"", "0", "1", "2", "4", "17"} | notifications
        assert {levels for opcode, levels in seen if not opcode} == {"0x0008" if notifications else "0x0001"}


def test_tshark_decodes_iwarp_and_finds_every_crc_good(captures):
    seen = tshark(captures / "iwarp.pcap", "iwarp_rdma.opcode")
    details = subprocess.check_output(["tshark", "-r", captures / "iwarp.pcap", "-O", "iwarp_mpa"], text=True)
    assert seen["0x03",] > 280 and details.count("(Good CRC32)") > 280 and "Bad CRC32" not in details


def test_scapy_recomputes_every_icrc(captures):
    roce = pytest.importorskip("scapy.contrib.roce")
    from scapy.utils import rdpcap

    packets = [packet for packet in rdpcap(str(captures / "roce.pcap")) if roce.BTH in packet]
    assert len(packets) > 400
    for packet in packets:
        sent = bytes(packet)
        packet[roce.BTH].icrc = None
        assert bytes(packet) == sent
