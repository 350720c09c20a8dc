"""The parts of v1model that need a controller and that our program does without, through the two in programs/."""

import p4runtime_sh.shell as sh
from ptf import testutils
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


READ, PROFILE, SELECT, LEARN, FLOW, CHECK, DETOUR, WIDE = range(8)


def request(op, key=0, flow=0, result=0, rest=bytes(50)):
    return bytes([2, 0, 0, 0, 0, 1, 2, 0, 0, 0, 0, 9]) + b"\x88\xb6" + bytes([op, key, flow, result]) + rest


class ControlTest(SwitchTest):
    program = TESTS / "programs" / "control"

    def load(self):
        super().load()
        insert("macs", {"dst": "02:00:00:00:00:01"}, "forward", {"port": 1})

    def results(self, op, key):
        """What flows 0 to 5 come back with."""
        return [out[17] for _, out in self.exchange([request(op, key, flow) for flow in range(6)])]

    def member(self, profile, number, action, **params):
        member = sh.ActionProfileMember(profile)(member_id=number, action=action)
        for name, value in params.items():
            member.action[name] = str(value)
        return member

    def point(self, table, key, **target):
        entry = sh.TableEntry(table)(**target)
        entry.match["key"] = str(key)
        return entry


class EntriesFollowTheirMember(ControlTest):
    def runTest(self):
        self.member("profile", 7, "answer", result=5).insert()
        self.point("by_profile", 1, member_id=7).insert()
        self.expect(request(PROFILE, 1), (1, request(PROFILE, 1, result=5)))
        self.expect(request(PROFILE, 2), (1, request(PROFILE, 2)))
        self.member("profile", 7, "forward", port=2).modify()
        self.expect(request(PROFILE, 1), (2, request(PROFILE, 1, result=100)))


class ASelectorPicksByItsHash(ControlTest):
    def runTest(self):
        for number in (3, 1, 2):
            self.member("selector", number, "answer", result=10 * number).insert()
        group = sh.ActionProfileGroup("selector")(group_id=1)
        group.add(1).add(2).add(3).insert()
        self.point("by_selector", 1, group_id=1).insert()
        # Members are picked in the order in which they were inserted, whatever their order in the group.
        self.assertEqual(self.results(SELECT, 1), [30, 10, 20] * 2)
        self.assertEqual(self.results(SELECT, 2), [255] * 6)


class AOneShotSetSharesByWeight(ControlTest):
    def runTest(self):
        entry = self.point("by_selector", 1)
        for result, weight in [(10, 2), (20, 1)]:
            action = sh.Action("answer")
            action["result"] = str(result)
            entry.oneshot.add(action, weight)
        entry.insert()
        self.assertEqual(self.results(SELECT, 1), [10, 10, 20] * 2)


class ADigestReachesTheController(ControlTest):
    def runTest(self):
        digest = sh.DigestEntry("learned_t")
        digest.max_list_size, digest.max_timeout_ns, digest.ack_timeout_ns = 1, 0, 60 * 10**9
        digest.insert()
        for keys in ([4], [4, 5]):
            self.exchange([request(LEARN, key) for key in keys])
            [data] = sh.client.get_stream_packet("digest", timeout=20).digest.data
            self.assertEqual(
                [field.bitstring for field in data.struct.members], [request(LEARN)[6:12], bytes(keys[-1:])]
            )


class AnIdleEntryIsReported(ControlTest):
    def runTest(self):
        entry = self.point("flows", 3, action="NoAction")
        entry.idle_timeout_ns = 10**8
        entry.insert()
        [idle] = sh.client.get_stream_packet(
            "idle_timeout_notification", timeout=20
        ).idle_timeout_notification.table_entry
        self.assertEqual((idle.match[0].exact.value, idle.idle_timeout_ns), (b"\x03", 10**8))


class EgressRunsForAPortThatDoesNotExist(ControlTest):
    def runTest(self):
        # The second pass may be overtaken, so no marker ends this exchange.
        testutils.send_packet(self, 4, request(DETOUR))
        result = self.dataplane.poll(timeout=20)
        self.assertEqual((result.port, result.packet), (1, request(DETOUR, result=77)))


class FieldsOf200BitsAreComputedWith(ControlTest):
    def runTest(self):
        def wide(*values):
            return b"".join((value % 2**200).to_bytes(25, "big") for value in values)

        last = 0
        for a, b, distance in [(3**126, 5**86, 70), (7**71, 7**71, 0), (2**199, 2**200 - 1, 200)]:
            stamped = last & ~(0xFFFF << 124) | 0xBEEF << 124
            answer = request(WIDE, distance, result=a < b, rest=wide(a * b - (a >> distance), stamped))
            self.expect(request(WIDE, distance, rest=wide(a, b)), (1, answer))
            last = a
