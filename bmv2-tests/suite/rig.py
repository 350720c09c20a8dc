"""A switch with a freshly loaded program, driven by p4lang's own P4Runtime client."""

from pathlib import Path

import p4runtime_sh.shell as sh
import ptf
from p4.v1 import p4runtime_pb2
from ptf import testutils
from ptf.base_tests import BaseTest

TESTS = Path(__file__).parents[1]
PORTS = (1, 2, 3, 4)
# What ends a burst on each port. Its level is 0, so nothing that came before it can leave after it.
MARKERS = {port: bytes([6, 0, 0, 0, 0, port]) + bytes(6) + b"\x88\xb5" + bytes(46) for port in PORTS}
MAX_LENGTH = 0xFFFFF
MAX_DEPTH = 0x7FFFF
BUCKETS = 22


def entry(table, match, action, params=None, priority=0):
    made = sh.TableEntry(table)(action=action, is_default=match is None)
    for name, value in (match or {}).items():
        made.match[name] = str(value)
    for name, value in (params or {}).items():
        made.action[name] = str(value)
    made.priority = priority
    return made


def insert(*arguments, **keywords):
    entry(*arguments, **keywords).insert()


def set_default(table, action, **params):
    entry(table, None, action, params).modify()


def span(low, high):
    return f"{low}..{high}"


def counts(name):
    """The packets and bytes of each cell that has counted anything, among those that these tests can reach."""
    indexes = range(8 * (max(PORTS) + 1))
    if name == "message_sizes":
        indexes = [512 * destination + bucket for destination in range(3) for bucket in range(BUCKETS)]
    request = p4runtime_pb2.ReadRequest(device_id=1)
    for index in indexes:
        cell = request.entities.add().counter_entry
        cell.counter_id, cell.index.index = sh.context.get_obj_id(sh.P4Type.counter, name), index
    cells = [entity.counter_entry for reply in sh.client.stub.Read(request) for entity in reply.entities]
    return {
        cell.index.index: (cell.data.packet_count, cell.data.byte_count) for cell in cells if cell.data.packet_count
    }


class SwitchTest(BaseTest):
    program = TESTS.parent / "p4src" / "compiled" / "homa"

    def setUp(self):
        super().setUp()
        self.dataplane = ptf.dataplane_instance
        self.load()

    def load(self):
        config = sh.FwdPipeConfig(f"{self.program}.p4info.txtpb", f"{self.program}.json")
        sh.setup(device_id=1, grpc_addr="127.0.0.1:9559", election_id=(0, 1), config=config, verbose=False)
        self.dataplane.flush()
        for port, marker in MARKERS.items():
            insert("macs", {"dst": marker[:6].hex(":")}, "forward", {"port": port})

    def unload(self):
        sh.teardown()

    def tearDown(self):
        self.unload()
        super().tearDown()

    def exchange(self, frames, port=4):
        """Sends frames in on one port, and returns all that leave as (port, bytes), sorted."""
        for frame in [*frames, *MARKERS.values()]:
            testutils.send_packet(self, port, bytes(frame))
        left, waiting = [], set(PORTS)
        while waiting:
            result = testutils.dp_poll(self, timeout=20)
            self.assertIsInstance(result, self.dataplane.PollSuccess, f"ports {waiting} fell silent")
            if result.packet == MARKERS[result.port]:
                waiting.remove(result.port)
            else:
                left.append((result.port, bytes(result.packet)))
        return sorted(left)

    def expect(self, frame, *leaving):
        """Checks every frame that leaves for this one. Each is given as (port, frame)."""
        wanted = [(port, bytes(out).hex()) for port, out in leaving]
        self.assertEqual([(port, out.hex()) for port, out in self.exchange([frame])], wanted)


class HomaTest(SwitchTest):
    """Floods what it has no entry for, and switches `packets.TO_MAC` to port 1."""

    def load(self):
        super().load()
        group = sh.MulticastGroupEntry(1)
        for port in PORTS:
            group.add(port)
        group.insert()
        insert("macs", {"dst": "02:00:00:00:00:01"}, "forward", {"port": 1})

    def unload(self):
        # BMv2 would keep the replicas under the next program.
        sh.MulticastGroupEntry(1).delete()
        super().unload()
