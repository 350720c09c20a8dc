"""Trimming, and telling the last hop's marks. A backlog that never drains gives a depth that a test can count on."""

from packets import ADDRESSES, LOCATE_MARK, MARKED_LAST, MAY_TRIM, UDP, data, ip, trimmed
from rig import HomaTest, counts, insert

ECT0, CE = 2, 3
EIGHTH = 8_192
BULK = 2


def granted(flags=MAY_TRIM | BULK, offset=20_000, size=1_000):
    return data(100_000, offset=offset, flags=flags, payload=bytes(size))


class TrimTest(HomaTest):
    def fill(self, eighths):
        """Starts port 1 afresh, with a backlog a little past that much of its buffer."""
        self.unload()
        self.load()
        params = {"per_tick": 0, "per_byte": (1 << 32) // EIGHTH, "buffer": 8 * EIGHTH, "overhead": 0}
        insert("trimming", {"port": "1&&&0x1ff"}, "trim_by_backlog", params, priority=1)
        frame = ip(4, bytes(1_024 - 34), protocol=UDP)
        for _ in range(eighths):
            self.exchange([frame] * (EIGHTH // 1_024))

    def expect_whole(self, packet, level=0):
        self.expect(ip(4, packet, tos=level << 5), (1, ip(4, packet, tos=level << 5)))


class BulkDataIsTrimmedFromHalfTheBuffer(TrimTest):
    def runTest(self):
        self.fill(3)
        self.expect_whole(granted())
        self.fill(4)
        for version in (4, 6):
            self.expect(ip(version, granted()), (1, ip(version, trimmed(granted()), tos=BULK << 5)))
        self.assertEqual({index: cell[0] for index, cell in counts("queue_trims").items()}, {8: 2})


class PlainAndSmallPacketsAreNeverTrimmed(TrimTest):
    def runTest(self):
        self.fill(7)
        self.expect_whole(granted(flags=0))
        self.expect_whole(granted(size=256))


class HigherLevelsAreTrimmedLaterAndKeepTheirLevel(TrimTest):
    def runTest(self):
        self.fill(4)
        self.expect_whole(granted(), level=5)
        self.fill(5)
        self.expect(ip(4, granted(), tos=5 << 5), (1, ip(4, trimmed(granted()), tos=5 << 5)))


class HeadersAreDroppedTooAndThatOfAFirstPacketLast(TrimTest):
    def runTest(self):
        self.fill(6)
        self.expect(ip(4, granted()))
        self.expect(ip(4, granted(offset=0)), (1, ip(4, trimmed(granted(offset=0)), tos=BULK << 5)))
        self.fill(7)
        self.expect(ip(4, granted(offset=0)))


class AHeaderKeepsItsLevelAtLaterHops(TrimTest):
    def runTest(self):
        self.expect_whole(trimmed(granted(offset=0)), level=3)


class OnlyTheLastHopClaimsAMarkAndOnlyItsOwn(HomaTest):
    def runTest(self):
        insert("ecn_thresholds", {"port": "1&&&0x1ff"}, "congested", priority=1)
        for version, last_hop in [(4, 1), (6, 0)]:
            params = {"id": 1, "last_hop": last_hop}
            insert(f"ipv{version}_destinations", {"dst": ADDRESSES[version]}, "set_destination", params)
        cases = [
            (4, ECT0, LOCATE_MARK, MARKED_LAST),
            (4, CE, LOCATE_MARK, 0),
            (4, ECT0, 0, 0),
            (6, ECT0, LOCATE_MARK, 0),
        ]
        for version, ecn, flags, claim in cases:
            self.expect(ip(version, granted(flags), tos=ecn), (1, ip(version, granted(flags | claim), tos=CE)))
