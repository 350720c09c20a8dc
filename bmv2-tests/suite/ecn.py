"""ECN marking. A virtual queue that never drains gives a depth that a test can count on."""

from packets import UDP, ip
from rig import MAX_DEPTH, HomaTest, counts, insert, span

NOT_ECT, ECT1, ECT0, CE = range(4)
ONE = 1 << 32
PORT_1 = "1&&&0x1ff"


def udp(version, ecn):
    return ip(version, bytes(20), protocol=UDP, tos=ecn)


def mark_from(depth, **match):
    depths = {"depth": span(depth, MAX_DEPTH)} if depth else {}
    insert("ecn_thresholds", {**match, **depths}, "congested", priority=1)


def virtual_queue(per_byte=0, per_frame=0, per_tick=0, limit=1_000 * ONE):
    params = {"per_byte": per_byte, "per_frame": per_frame, "per_tick": per_tick, "limit": limit}
    insert("virtual_queues", {"port": PORT_1}, "use_virtual_queue", params, priority=1)


class EcnTest(HomaTest):
    def marks(self, count):
        """Whether each of these packets, sent back to back, is marked. The unmarked come first."""
        left = [frame for _, frame in self.exchange([udp(4, ECT0)] * count)]
        self.assertLessEqual(set(left), {udp(4, ECT0), udp(4, CE)})
        return [frame == udp(4, CE) for frame in left]


class OnlyCapablePacketsAreMarked(EcnTest):
    def runTest(self):
        mark_from(0, port=PORT_1)
        for version in (4, 6):
            for given, wanted in [(NOT_ECT, NOT_ECT), (ECT1, CE), (ECT0, CE), (CE, CE)]:
                self.expect(udp(version, given), (1, udp(version, wanted)))
        self.assertEqual({index: cell[0] for index, cell in counts("queue_marks").items()}, {8: 6})


class AnEmptyQueueMarksNothing(EcnTest):
    def runTest(self):
        mark_from(1)
        for ecn in range(4):
            self.expect(udp(4, ecn), (1, udp(4, ecn)))


class AThresholdIsForItsOwnPort(EcnTest):
    def runTest(self):
        mark_from(0, port="2&&&0x1ff")
        self.assertEqual(self.marks(1), [False])


class MarksBeginAtTheThreshold(EcnTest):
    def runTest(self):
        mark_from(3)
        virtual_queue(per_frame=ONE)
        self.assertEqual(self.marks(5), [False, False, False, True, True])


class AVirtualQueueCountsBytes(EcnTest):
    def runTest(self):
        mark_from(2 * len(udp(4, ECT0)))
        virtual_queue(per_byte=ONE)
        self.assertEqual(self.marks(3), [False, False, True])


class AVirtualQueueStopsAtItsLimit(EcnTest):
    def runTest(self):
        mark_from(3)
        virtual_queue(per_frame=ONE, limit=2 * ONE)
        self.assertEqual(self.marks(5), [False] * 5)


class AVirtualQueueDrains(EcnTest):
    def runTest(self):
        mark_from(1)
        virtual_queue(per_frame=ONE, per_tick=ONE)
        self.assertEqual([self.marks(1) for _ in range(3)], [[False]] * 3)


class AChanceMarksThatShare(EcnTest):
    def runTest(self):
        insert("ecn_thresholds", {"port": PORT_1}, "congested_by_chance", {"chance": 0x4000}, priority=1)
        # Five standard deviations either side of 100.
        self.assertIn(sum(sum(self.marks(25)) for _ in range(16)), range(57, 144))
