"""Frames, with Homa's headers laid out here from Linux's homa_wire.h and not taken from the host stack."""

import struct

from scapy.layers.inet import IP, in4_chksum
from scapy.layers.inet6 import IPv6, in6_chksum
from scapy.layers.l2 import Ether

HOMA, TCP, UDP = 146, 6, 17
DATA, TRIMMED, SESSION = 0x10, 0x90, 0x92
# Our own flags in a DATA header.
MAY_TRIM, LOCATE_MARK, MARKED_LAST = 0x80, 0x40, 0x20
# And in byte 8 of any header.
HAS_PATH, ENCRYPTED = 0x40, 0x20
CONTROL_KINDS = range(0x11, 0x1A)
TO_MAC, FROM_MAC = "02:00:00:00:00:01", "02:00:00:00:00:04"
ADDRESSES = {4: "10.0.0.1", 6: "fd00::1"}


def common(kind, sequence=0, window=0):
    doff = 0xE0 if kind in (DATA, TRIMMED) else 0x50
    return struct.pack("!HHI3xBBBH2xHQ", 4000, 4001, sequence, kind, doff, 0x06, window, 0xB97D, 2)


def patched(packet, offset, *values):
    return packet[:offset] + bytes(values) + packet[offset + len(values) :]


def data(length, incoming=None, offset=0, retransmit=0, in_sequence=False, flags=0, payload=b"payload"):
    incoming = min(length, 10_000) if incoming is None else incoming
    fields = struct.pack("!II12xBB2xI", length, incoming, retransmit, flags, 0xFFFFFFFF if in_sequence else offset)
    return common(DATA, offset if in_sequence else 0) + fields + payload


def trimmed(whole):
    """What is left of a DATA packet."""
    return patched(patched(whole[:56], 11, TRIMMED), 14, *struct.pack("!H", len(whole) - 56))


def ip(version, payload, protocol=HOMA, tos=0, dst=None, ttl=64, macs=(FROM_MAC, TO_MAC), **fields):
    dst = dst or ADDRESSES[version]
    if version == 4:
        header = IP(src="10.0.0.4", dst=dst, proto=protocol, tos=tos, ttl=ttl, **fields)
    else:
        header = IPv6(src="fd00::4", dst=dst, nh=protocol, tc=tos, hlim=ttl, **fields)
    return bytes(Ether(src=macs[0], dst=macs[1]) / header / payload)


def checksum(version, protocol, segment, dst=None):
    """Scapy's checksum of a TCP or UDP segment that `ip` is to carry."""
    header = Ether(ip(version, segment, protocol, dst=dst)).payload
    return (in4_chksum if version == 4 else in6_chksum)(protocol, header, segment)


def in_tcp(version, packet, **fields):
    """A frame with a Homa packet that is disguised as TCP."""
    summed = checksum(version, TCP, patched(packet, 16, 0, 0), fields.get("dst"))
    return ip(version, patched(packet, 16, *struct.pack("!H", summed)), TCP, **fields)


def in_udp(version, packet, ports=(50_000, 4_000), has_checksum=True, **fields):
    """A frame with a datagram that carries a Homa packet, or any other bytes."""
    datagram = struct.pack("!HHHH", *ports, 8 + len(packet), 0) + packet
    summed = (checksum(version, UDP, datagram, fields.get("dst")) or 0xFFFF) if has_checksum else 0
    return ip(version, patched(datagram, 6, *struct.pack("!H", summed)), UDP, **fields)
