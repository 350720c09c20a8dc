"""Routing, switching and flooding, and what is dropped."""

from packets import FROM_MAC, UDP, data, ip
from rig import HomaTest, insert, set_default, span
from scapy.layers.l2 import ARP, Ether

NEXT_MACS = ("02:00:00:00:01:00", "02:00:00:00:01:02")


def via(port):
    return {"port": port, "src_mac": NEXT_MACS[0], "dst_mac": NEXT_MACS[1]}


def udp(version, **fields):
    return ip(version, bytes(20), protocol=UDP, **fields)


class RoutedTest(HomaTest):
    def load(self):
        super().load()
        insert("ipv4_routes", {"dst": "10.0.0.0/8"}, "route", via(2))
        insert("ipv6_routes", {"dst": "fd00::/16"}, "route", via(2))


class ARouteRewritesMacsAndTtl(RoutedTest):
    def runTest(self):
        for version in (4, 6):
            self.expect(udp(version, ttl=2), (2, udp(version, ttl=1, macs=NEXT_MACS)))
        options = b"\x01" * 8
        self.expect(udp(4, options=options), (2, udp(4, options=options, ttl=63, macs=NEXT_MACS)))


class TheLongestPrefixWins(RoutedTest):
    def runTest(self):
        insert("ipv4_routes", {"dst": "10.0.0.0/31"}, "route", via(3))
        insert("ipv4_routes", {"dst": "10.0.0.3/32"}, "drop")
        for dst, port in [("10.0.0.1", 3), ("10.0.0.2", 2)]:
            self.expect(udp(4, dst=dst), (port, udp(4, dst=dst, ttl=63, macs=NEXT_MACS)))
        self.expect(udp(4, dst="10.0.0.3"))


class AnExpiredTtlIsDroppedOnARouteOnly(RoutedTest):
    def runTest(self):
        for version in (4, 6):
            for ttl in (0, 1):
                self.expect(udp(version, ttl=ttl))
        switched = udp(4, dst="192.0.2.1", ttl=1)
        self.expect(switched, (1, switched))


class ABadChecksumIsDropped(RoutedTest):
    def runTest(self):
        self.expect(udp(4, chksum=0x1234))
        damaged = bytearray(udp(4, options=b"\x01" * 4))
        damaged[35] = 0
        self.expect(damaged)


class AFlowKeepsItsPathAndHomaTakesThemAll(HomaTest):
    def runTest(self):
        insert("ipv4_routes", {"dst": "10.0.0.0/8"}, "route_to_group", {"id": 1})
        for port, entropies in [(2, span(0, 0x7FFF)), (3, span(0x8000, 0xFFFF))]:
            insert("next_hops", {"group": 1, "entropy": entropies}, "route", via(port), priority=1)

        def paths(frames):
            return {port for port, _ in self.exchange(frames)}

        self.assertEqual(len(paths([udp(4)] * 40)), 1)
        self.assertEqual(paths([ip(4, bytes([0, flow]) * 10, protocol=UDP) for flow in range(40)]), {2, 3})
        self.assertEqual(paths([ip(4, data(50))] * 40), {2, 3})
        set_default("spraying", "set_spraying", enabled=0)
        self.assertEqual(len(paths([ip(4, data(50))] * 40)), 1)


class ArpFloodsToEveryOtherPort(HomaTest):
    def runTest(self):
        frame = Ether(src=FROM_MAC, dst="ff:ff:ff:ff:ff:ff") / ARP(hwsrc=FROM_MAC, psrc="10.0.0.4", pdst="10.0.0.1")
        self.expect(frame, (1, frame), (2, frame), (3, frame))


class ForeignAndTruncatedFramesAreSwitchedUnchanged(RoutedTest):
    def runTest(self):
        foreign = udp(4)[:12] + b"\x88\xcc" + udp(4)[14:]
        for frame in (foreign, udp(4)[:33], udp(6)[:53], udp(4)[:15]):
            self.expect(frame, (1, frame))
