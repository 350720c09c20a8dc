"""Frames, with Homa's headers laid out here from Linux's homa_wire.h and not taken from the host stack."""

import struct

from scapy.layers.inet import IP
from scapy.layers.inet6 import IPv6
from scapy.layers.l2 import Ether

HOMA, UDP = 146, 17
DATA, TRIMMED = 0x10, 0x90
# Our own flags in a DATA header.
MAY_TRIM, LOCATE_MARK, MARKED_LAST = 0x80, 0x40, 0x20
CONTROL_KINDS = range(0x11, 0x1A)
TO_MAC, FROM_MAC = "02:00:00:00:00:01", "02:00:00:00:00:04"
ADDRESSES = {4: "10.0.0.1", 6: "fd00::1"}


def common(kind, sequence=0, window=0):
    return struct.pack("!HHI3xB2xH4xQ", 4000, 4001, sequence, kind, window, 2)


def data(length, incoming=None, offset=0, retransmit=0, in_sequence=False, flags=0, payload=b"payload"):
    incoming = min(length, 10_000) if incoming is None else incoming
    fields = struct.pack("!II12xBB2xI", length, incoming, retransmit, flags, 0xFFFFFFFF if in_sequence else offset)
    return common(DATA, offset if in_sequence else 0) + fields + payload


def trimmed(whole):
    """What is left of a DATA packet."""
    return common(TRIMMED, window=len(whole) - 56) + whole[28:56]


def ip(version, payload, protocol=HOMA, tos=0, dst=None, ttl=64, macs=(FROM_MAC, TO_MAC), **fields):
    dst = dst or ADDRESSES[version]
    if version == 4:
        header = IP(src="10.0.0.4", dst=dst, proto=protocol, tos=tos, ttl=ttl, **fields)
    else:
        header = IPv6(src="fd00::4", dst=dst, nh=protocol, tc=tos, hlim=ttl, **fields)
    return bytes(Ether(src=macs[0], dst=macs[1]) / header / payload)
