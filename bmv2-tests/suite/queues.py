"""Which queue each kind of packet takes, over IPv4 and IPv6."""

from packets import ADDRESSES, CONTROL_KINDS, DATA, UDP, common, data, ip
from rig import MAX_LENGTH, HomaTest, counts, insert, set_default, span

CUTOFFS = {7: (1, 200), 6: (201, 2_800), 5: (2_801, 15_000), 4: (15_001, MAX_LENGTH)}


class QueueTest(HomaTest):
    def install(self, cutoffs, table="cutoffs", **match):
        for level, lengths in cutoffs.items():
            insert(table, {"bank": 0, **match, "length": span(*lengths)}, "set_level", {"level": level}, priority=1)

    def expect_level(self, level, payload, tos=0, versions=(4, 6), **fields):
        """Checks the level that is written to the header, and the queue that counts the packet."""
        for version in versions:
            before = counts("queue_traffic").get(8 + level, (0, 0))[0]
            leaving = ip(version, payload, tos=level << 5 | tos & 0x1F, **fields)
            self.expect(ip(version, payload, tos=tos, **fields), (1, leaving))
            # The burst's marker takes queue 0.
            self.assertEqual(counts("queue_traffic")[8 + level][0] - before, 1 + (level == 0))


class ControlTakesTheTopLevelInUse(QueueTest):
    def runTest(self):
        for kind in CONTROL_KINDS:
            self.expect_level(7, common(kind) + bytes(8))
        set_default("plan", "set_plan", bank=0, top_level=3)
        self.expect_level(3, common(CONTROL_KINDS[0]) + bytes(8), tos=0xE0)


class BothSidesOfEveryCutoff(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        for level, lengths in CUTOFFS.items():
            for length in lengths:
                self.expect_level(level, data(length), tos=0x20)


class LengthSaturatesAtTwentyBits(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        for length in (MAX_LENGTH + 1, MAX_LENGTH + 100, 0xFFFFFFFF):
            self.expect_level(4, data(length))


class WithoutCutoffsTheSenderDecides(QueueTest):
    def runTest(self):
        self.expect_level(5, data(100), tos=0xA0)


class ScheduledAndResentDataKeepTheirLevel(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        for in_sequence in (False, True):
            self.expect_level(4, data(500_000, offset=9_999, in_sequence=in_sequence), tos=0x40)
            self.expect_level(2, data(500_000, offset=10_000, in_sequence=in_sequence), tos=0x40)
        self.expect_level(1, data(100, retransmit=1), tos=0x20)


class WithIncomingZeroThePlansLimitSaysWhatIsUnscheduled(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        self.expect_level(1, data(50, incoming=0), tos=0x20)
        set_default("plan", "set_plan_with_limit", bank=0, top_level=7, scheduled_from=40_001)
        self.expect_level(7, data(50, incoming=0))
        self.expect_level(4, data(40_000, incoming=0, offset=39_000))
        self.expect_level(2, data(40_001, incoming=0), tos=0x40)
        self.expect_level(1, data(50, incoming=0, retransmit=1), tos=0x20)
        # A sender that fills in `incoming` is taken at its word.
        self.expect_level(2, data(20_000, offset=10_000), tos=0x40)
        self.expect_level(4, data(500_000), tos=0x40)


class ADestinationHasItsOwnCutoffs(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        self.install({3: (1, 200)}, "destination_cutoffs", destination=9)
        for version, address in ADDRESSES.items():
            insert(f"ipv{version}_destinations", {"dst": address}, "set_destination", {"id": 9, "last_hop": 1})
        self.expect_level(3, data(200))
        self.expect_level(7, data(200), versions=[4], dst="10.0.0.2")


class OneWriteFlipsTheBank(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        self.install({2: (1, 200)}, bank=1)
        self.expect_level(7, data(50))
        set_default("plan", "set_plan", bank=1, top_level=7)
        self.expect_level(2, data(50))


class OtherTrafficGoesByDscp(QueueTest):
    def runTest(self):
        insert("dscp_levels", {"dscp": 46}, "set_level", {"level": 6})
        self.expect_level(6, bytes(20), tos=46 << 2, protocol=UDP)
        self.expect_level(0, bytes(20), tos=47 << 2, protocol=UDP)


class OptionsAreSkippedAndKept(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        for words in (1, 10):
            self.expect_level(7, data(50), versions=[4], options=b"\x01" * 4 * words)


class OnlyTheFirstFragmentIsHoma(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        self.expect_level(7, data(50), versions=[4], flags="MF")
        self.expect_level(0, data(50), versions=[4], frag=185)


class TruncatedHomaIsOtherTraffic(QueueTest):
    def runTest(self):
        self.install(CUTOFFS)
        for length in (2, 27, len(common(DATA)), 55):
            self.expect_level(0, data(50)[:length], tos=0xE0)


class EachMessageIsCountedOnce(QueueTest):
    def runTest(self):
        insert("size_buckets", {"length": "0x8000/17"}, "count_message", {"bucket": 5})
        payloads = [data(40_000), data(40_000, offset=1_424), data(40_000, retransmit=1), data(100)]
        self.exchange([ip(4, payload) for payload in payloads])
        self.assertEqual({index: cell[0] for index, cell in counts("message_sizes").items()}, {5: 1})
