"""What any transport may ask for: trimming by DSCP, marks on dequeue, and telemetry."""

import struct

from packets import UDP, ip
from rig import HomaTest, counts, insert

ECT0, CE = 2, 3
TRIMMABLE, TRIMMED_AT_LAST_HOP, TRIMMED = 3 << 2, 5 << 2, 7 << 2
ONE = 1 << 32
PORT_1 = {"port": "1&&&0x1ff"}
TELEMETRY_PORT = 48_792


def datagram(payload, port=4_793):
    return struct.pack("!HHHH", 50_000, port, 8 + len(payload), 0) + payload


def udp(version, content, tos=0):
    return ip(version, content, protocol=UDP, tos=tos)


class DscpTrimTest(HomaTest):
    def fill(self, is_last_hop):
        """Gives port 1 a backlog that never drains, past the limit of level 0 and far from that of the others."""
        link = {"per_tick": 0, "buffer": 1_000_000, "overhead": 0}
        rule = {"limit": 4_000, "level": 0, "upper_limit": 100_000, "kept": 32, "trimmed_level": 7}
        insert("trimming", PORT_1, "trim_by_dscp", link | rule | {"is_last_hop": is_last_hop}, priority=1)
        self.exchange([udp(4, datagram(bytes(1_000)))] * 5)


class APacketThatAllowsItIsCutAndItsDscpSaysWhere(DscpTrimTest):
    def runTest(self):
        whole = datagram(bytes(range(250)) * 4)
        for is_last_hop, code in [(0, TRIMMED), (1, TRIMMED_AT_LAST_HOP)]:
            self.unload()
            self.load()
            self.fill(is_last_hop)
            for version in (4, 6):
                self.expect(udp(version, whole, TRIMMABLE), (1, udp(version, whole[:32], 7 << 5 | code)))
        self.assertEqual({index: cell[0] for index, cell in counts("queue_trims").items()}, {8: 2})


class PlainSmallHigherAndTrimmedPacketsPassAsTheyAre(DscpTrimTest):
    def runTest(self):
        self.fill(0)
        for size, tos in [(1_000, 0), (200, TRIMMABLE), (1_000, 6 << 5 | TRIMMABLE), (24, 7 << 5 | TRIMMED)]:
            frame = udp(4, datagram(bytes(size)), tos)
            self.expect(frame, (1, frame))


class DequeueMarksBeginAtTheThreshold(HomaTest):
    def runTest(self):
        params = {"per_byte": 0, "per_frame": ONE, "per_tick": 0, "limit": 1_000 * ONE}
        insert("virtual_queues", PORT_1, "use_virtual_queue", params, priority=1)
        insert("dequeue_ramps", PORT_1, "mark_on_dequeue", {"start": 1, "slope": 0, "threshold": 3}, priority=1)
        capable, marked = (udp(4, datagram(bytes(20)), ecn) for ecn in (ECT0, CE))
        self.assertEqual([frame for _, frame in self.exchange([capable] * 5)], [capable] * 3 + [marked] * 2)


class TelemetryPutsItsRecordFirstAndCountsEveryFrame(HomaTest):
    def runTest(self):
        params = {"per_byte": ONE, "per_frame": 0, "per_depth": 0, "per_clock": 0}
        insert("telemetry", PORT_1, "measure_load", params, priority=1)
        plain, earlier = udp(4, datagram(bytes(100))), b"earlier!"
        asking = udp(4, datagram(struct.pack("!H8s32x", 1, earlier) + b"payload", TELEMETRY_PORT))
        # The link has been busy for one tick for each byte of the first frame.
        record = (len(plain) << 16).to_bytes(8, "big")
        answered = udp(4, datagram(struct.pack("!H8s8s24x", 2, record, earlier) + b"payload", TELEMETRY_PORT))
        self.assertEqual(self.exchange([plain, asking]), sorted([(1, plain), (1, answered)]))
