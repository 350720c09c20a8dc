"""The parts of v1model that need a controller and that our program does without, through programs/features.p4."""

import p4runtime_sh.shell as sh
from rig import TESTS, SwitchTest, insert

PASS, COUNT, METER, CLONE, PUNT = range(5)


def frame(op, key=0, result=0, labels=()):
    stack = b"".join(bytes([label, index == len(labels) - 1]) for index, label in enumerate(labels))
    return (
        bytes([2, 0, 0, 0, 0, 1]) + bytes(6) + b"\x88\xb6" + bytes([op, key, result, len(labels)]) + stack + bytes(42)
    )


class FeatureTest(SwitchTest):
    program = TESTS / "programs" / "features"

    def load(self):
        super().load()
        insert("macs", {"dst": "02:00:00:00:00:01"}, "forward", {"port": 1})


class ARegisterKeepsItsValue(FeatureTest):
    def runTest(self):
        for key, seen in [(1, 1), (1, 2), (2, 1), (1, 3)]:
            self.expect(frame(COUNT, key), (1, frame(COUNT, key, seen)))


class ADirectCounterFollowsItsEntry(FeatureTest):
    def runTest(self):
        self.exchange([frame(PASS)] * 3)
        counter = sh.DirectCounterEntry("mac_traffic")
        counter.table_entry.match["dst"] = "02:00:00:00:00:01"
        [read] = counter.read()
        self.assertEqual((read.packet_count, read.byte_count), (3, 3 * len(frame(PASS))))


class AMeterTurnsYellowAndThenRed(FeatureTest):
    def runTest(self):
        meter = sh.MeterEntry("meters")
        meter.index = 1
        meter.cir, meter.cburst, meter.pir, meter.pburst = 1, 2, 1, 4
        meter.modify()
        colours = [out[16] for _, out in self.exchange([frame(METER, 1)] * 8)]
        # A second may begin during the burst, and add one token.
        self.assertIn(colours, [[0, 0, 1, 1, 2, 2, 2, 2], [0, 0, 0, 1, 1, 2, 2, 2]])
        self.assertEqual({out[16] for _, out in self.exchange([frame(METER, 2)] * 8)}, {0})


class ACloneGoesToItsSession(FeatureTest):
    def runTest(self):
        self.expect(frame(CLONE, 5), (1, frame(CLONE, 5)))
        sh.CloneSessionEntry(5).add(3, 1).insert()
        self.expect(frame(CLONE, 5), (1, frame(CLONE, 5)), (3, frame(CLONE, 5, result=1)))


class PacketsGoToAndComeFromTheController(FeatureTest):
    def runTest(self):
        self.expect(frame(PUNT))
        punted = sh.client.get_stream_packet("packet", timeout=20).packet
        self.assertEqual((punted.payload, [field.value for field in punted.metadata]), (frame(PUNT), [b"\x04"]))
        sh.PacketOut(frame(PASS), port="2").send()
        result = self.dataplane.poll(timeout=20)
        self.assertEqual((result.port, result.packet), (2, frame(PASS)))


class AStackLosesItsTopLabel(FeatureTest):
    def runTest(self):
        self.expect(frame(PASS, labels=[3, 7, 9]), (3, frame(PASS, labels=[7, 9])))
