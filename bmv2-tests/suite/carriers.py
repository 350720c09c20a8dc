"""Homa that is disguised as TCP or carried in UDP. Scapy works out every checksum that is expected."""

import struct
from functools import partial
from itertools import product

from extensions import BULK, CE, ECT0, TrimTest, granted
from forwarding import via
from packets import (
    ADDRESSES,
    CONTROL_KINDS,
    ENCRYPTED,
    HAS_PATH,
    LOCATE_MARK,
    MARKED_LAST,
    MAY_TRIM,
    SESSION,
    TCP,
    UDP,
    checksum,
    common,
    data,
    in_tcp,
    in_udp,
    ip,
    patched,
    trimmed,
)
from queues import CUTOFFS, QueueTest
from rig import HomaTest, counts, insert, set_default, span
from signals import ONE, PORT_1, TELEMETRY_PORT

ROCE_PORT = 4_791
VERSIONS = (4, 6)
in_unsummed_udp = partial(in_udp, has_checksum=False)
CARRIERS = (in_tcp, in_udp, in_unsummed_udp)


def with_status_and_deadline(packet):
    return patched(patched(packet, 10, 3), 16, 0xAB, 0xCD)


def ports_that_sum_to(wanted, version, packet):
    """UDP ports with which this packet's checksum comes out as `wanted`."""
    without = checksum(version, UDP, struct.pack("!HHHH", 0, 4_000, 8 + len(packet), 0) + packet)
    return (without - wanted) % 0xFFFF, 4_000


class CarrierTest(QueueTest):
    def load(self):
        super().load()
        self.install(CUTOFFS)

    def expect_carried(self, level, packet, carriers=CARRIERS, tos=0x20):
        for carry, version in product(carriers, VERSIONS):
            self.expect(carry(version, packet, tos=tos), (1, carry(version, packet, tos=level << 5)))


class CarriedDataTakesTheCutoffs(CarrierTest):
    def runTest(self):
        set_default("plan", "set_plan_with_limit", bank=0, top_level=7, scheduled_from=40_001)
        for level, lengths in CUTOFFS.items():
            self.expect_carried(level, data(lengths[1], in_sequence=True))
        self.expect_carried(6, data(1_000, incoming=0))
        self.expect_carried(1, data(500_000, offset=10_000, in_sequence=True))
        self.expect_carried(1, data(50, retransmit=1))
        for carry in CARRIERS:
            options = b"\x01" * 8
            self.expect(carry(4, data(50), options=options), (1, carry(4, data(50), options=options, tos=7 << 5)))


class CarriedControlTakesTheTopLevel(CarrierTest):
    def runTest(self):
        for kind in (*CONTROL_KINDS, SESSION):
            self.expect_carried(7, common(kind))


class EncryptedPacketsAreHomaLikeAnyOther(CarrierTest):
    def runTest(self):
        self.expect_carried(7, with_status_and_deadline(patched(data(50), 8, ENCRYPTED)) + bytes(28), [in_udp])


class HomaMayUseThePortsOfRoceAndOfTelemetry(CarrierTest):
    def runTest(self):
        for port in (ROCE_PORT, TELEMETRY_PORT):
            self.expect_carried(7, data(50), [partial(in_udp, ports=(50_000, port))])
            self.expect_carried(0, data(50), [partial(in_unsummed_udp, ports=(50_000, port))])


class OneWrongMarkMakesItOtherTraffic(CarrierTest):
    def runTest(self):
        for offset, value in [(13, 0x02), (13, 0x16), (18, 0xB8), (19, 0x7C)]:
            self.expect_carried(0, patched(data(50), offset, value))
        # Linux sends this data offset in some of its disguised packets.
        self.expect_carried(7, patched(data(50), 12, 0xD0), [in_tcp])
        self.expect_carried(0, patched(data(50), 12, 0xD0), [in_udp])


class ShortSegmentsAndDatagramsAreOtherTraffic(CarrierTest):
    def runTest(self):
        for length in (0, 13, 14, 19, 20, 27, 28, 55):
            self.expect_carried(0, data(50)[:length], [in_udp, partial(ip, protocol=TCP)])
        # What follows a datagram in its frame is no part of it.
        empty, trailer = partial(in_udp, 4, b""), data(50)
        self.expect(empty(tos=0x20) + trailer, (1, empty() + trailer))


class TelemetryStillTakesADatagramThatHasAChecksum(HomaTest):
    def runTest(self):
        params = {"per_byte": ONE, "per_frame": 0, "per_depth": 0, "per_clock": 0}
        insert("telemetry", PORT_1, "measure_load", params, priority=1)
        frame = in_udp(4, bytes(42), (50_000, TELEMETRY_PORT))
        self.expect(frame, (1, patched(frame, 43, 1)))


class CarriedMessagesAreCounted(HomaTest):
    def runTest(self):
        insert("size_buckets", {"length": "0x8000/17"}, "count_message", {"bucket": 5})
        packets = [data(40_000, incoming=0, in_sequence=True), data(40_000, offset=1_424, in_sequence=True)]
        self.exchange([carry(version, packet) for carry, version, packet in product(CARRIERS, VERSIONS, packets)])
        self.assertEqual({index: cell[0] for index, cell in counts("message_sizes").items()}, {5: 6})


class CarriedHomaIsSprayedUnlessItsHostChoseThePath(HomaTest):
    def runTest(self):
        insert("ipv4_routes", {"dst": "10.0.0.0/8"}, "route_to_group", {"id": 1})
        for port, entropies in [(2, span(0, 0x7FFF)), (3, span(0x8000, 0xFFFF))]:
            insert("next_hops", {"group": 1, "entropy": entropies}, "route", via(port), priority=1)

        def paths(carry, packets):
            return {port for port, _ in self.exchange([carry(4, packet) for packet in packets])}

        steered = [patched(patched(data(50), 1, path), 8, HAS_PATH, path) for path in range(40)]
        for carry in (in_tcp, in_udp):
            self.assertEqual(paths(carry, [data(50)] * 40), {2, 3})
            self.assertEqual(len(paths(carry, [patched(data(50), 19, 0)] * 40)), 1)
            self.assertEqual(len(paths(carry, steered[:1] * 40)), 1)
            self.assertEqual(paths(carry, steered), {2, 3})


class MarkTest(TrimTest):
    def load(self):
        super().load()
        insert("ecn_thresholds", PORT_1, "congested", priority=1)
        for version, address in ADDRESSES.items():
            insert(f"ipv{version}_destinations", {"dst": address}, "set_destination", {"id": 1, "last_hop": 1})


class TheLastHopsClaimKeepsTheChecksumRight(MarkTest):
    def runTest(self):
        asking, claimed = (with_status_and_deadline(granted(LOCATE_MARK | bit, size=33)) for bit in (0, MARKED_LAST))
        for version in VERSIONS:
            # Around these checksums the sum carries, or comes out as zero.
            edges = [ports_that_sum_to(wanted, version, asking) for wanted in (0, 1, 0x1F, 0x20, 0x21)]
            for carry in (ip, *CARRIERS, *(partial(in_udp, ports=ports) for ports in edges)):
                for packet in (asking, claimed):
                    self.expect(carry(version, packet, tos=ECT0), (1, carry(version, claimed, tos=CE)))


class ATrimmedPacketGetsANewLengthAndChecksum(TrimTest):
    def runTest(self):
        self.fill(4)
        whole = with_status_and_deadline(granted())[:56] + bytes(range(251)) * 3
        for version in VERSIONS:
            zero_sum = partial(in_udp, ports=ports_that_sum_to(0, version, trimmed(whole)))
            for carry in (ip, *CARRIERS, zero_sum):
                self.expect(carry(version, whole), (1, carry(version, trimmed(whole), tos=BULK << 5)))
        for carry in CARRIERS:
            options = b"\x01" * 4
            leaving = carry(4, trimmed(whole), tos=BULK << 5, options=options)
            self.expect(carry(4, whole, options=options), (1, leaving))
        self.expect(in_udp(4, granted(size=256)), (1, in_udp(4, granted(size=256))))


class APacketMayBeBothTrimmedAndClaimed(MarkTest):
    def runTest(self):
        self.fill(4)
        flags = MAY_TRIM | BULK | LOCATE_MARK
        for carry, version in product(CARRIERS, VERSIONS):
            leaving = carry(version, trimmed(granted(flags | MARKED_LAST)), tos=BULK << 5 | CE)
            self.expect(carry(version, granted(flags), tos=ECT0), (1, leaving))
