"""Holds a switch to stock BMv2's answers, for 10,000 seeded packets under 25 random states of the tables.

`bmv2-tests/run bmv2 differential --test-params record=True` records them anew.
"""

import hashlib
import json
import os
import random

from packets import CONTROL_KINDS, HOMA, LOCATE_MARK, MARKED_LAST, TCP, UDP, common, data, in_tcp, in_udp, ip
from ptf import testutils
from rig import BUCKETS, MAX_DEPTH, MAX_LENGTH, PORTS, TESTS, HomaTest, counts, insert, set_default, span

ANSWERS = TESTS / "bmv2-answers.json"
# A burst is well within BMv2's queues, which hold 64 packets.
STATES, BURSTS, BURST = 25, 16, 25
HOSTS = {
    4: [f"10.{net}.0.{host}" for net in (0, 1) for host in (1, 2, 130)],
    6: [f"fd0{net}::{host}" for net in (0, 1) for host in (1, 2, 130)],
}
PREFIXES = {
    4: ["10.0.0.0/8", "10.1.0.0/16", "10.0.0.128/25", "10.1.0.2/32"],
    6: ["fd00::/8", "fd01::/16", "fd00::100/120", "fd01::2/128"],
}
MACS = [f"02:00:00:00:00:0{number}" for number in range(1, 6)]


def digest(value):
    return hashlib.sha256(repr(value).encode()).hexdigest()[:12]


def some(rng, items):
    return [item for item in items if rng.random() < 0.6]


def fill_forwarding(rng):
    def route():
        return {"port": rng.choice(PORTS), "src_mac": rng.choice(MACS), "dst_mac": rng.choice(MACS)}

    # A sprayed packet takes a random path, on which no two switches need agree.
    set_default("spraying", "set_spraying", enabled=0)
    for version, prefixes in PREFIXES.items():
        for prefix in some(rng, prefixes):
            actions = [("route", route())] * 3 + [("route_to_group", {"id": rng.randint(1, 2)})] * 2 + [("drop", {})]
            insert(f"ipv{version}_routes", {"dst": prefix}, *rng.choice(actions))
    for priority in range(1, 9):
        entropies = span(*sorted(rng.sample(range(1, 0x10000), 2)))
        insert("next_hops", {"group": rng.randint(1, 2), "entropy": entropies}, "route", route(), priority)
    for mac in some(rng, MACS[1:]):
        insert("macs", {"dst": mac}, *rng.choice([("forward", {"port": rng.choice(PORTS)}), ("drop", {})]))


def fill_priorities(rng, edges):
    def level():
        return {"level": rng.randrange(8)}

    plan = {"bank": rng.randrange(2), "top_level": rng.randrange(8)}
    if rng.random() < 0.3:
        set_default("plan", "set_plan", **plan)
    else:
        set_default("plan", "set_plan_with_limit", **plan, scheduled_from=rng.choice(edges))
    # The ranges overlap, so the entries' priorities matter.
    for priority in range(1, 17):
        match = {"bank": rng.randrange(2), "length": span(*sorted(rng.sample(edges, 2)))}
        if priority % 2:
            insert("cutoffs", match, "set_level", level(), priority)
        else:
            insert("destination_cutoffs", {**match, "destination": rng.randrange(3)}, "set_level", level(), priority)
    for version, hosts in HOSTS.items():
        for host in some(rng, hosts):
            params = {"id": rng.randrange(3), "last_hop": rng.randrange(2)}
            insert(f"ipv{version}_destinations", {"dst": host}, "set_destination", params)
    for dscp in rng.sample(range(64), 24):
        insert("dscp_levels", {"dscp": dscp}, "set_level", level())
    for bit in some(rng, range(BUCKETS)):
        insert("size_buckets", {"length": f"{1 << bit}/{32 - bit}"}, "count_message", {"bucket": bit})
    # Depth depends on timing, so a port marks either always or never.
    for port in PORTS:
        depths = rng.choice([{}, {"depth": span(1_000, MAX_DEPTH)}])
        insert("ecn_thresholds", {"port": f"{port}&&&0x1ff", **depths}, "congested", priority=port)


def payload(rng, edges):
    length = rng.choice([rng.choice(edges) + rng.randint(-1, 1), rng.getrandbits(rng.randint(1, 32))])
    incoming = rng.getrandbits(rng.choice([0, 14, 32]))
    offset = rng.choice([0, 0, incoming, max(incoming - 1, 0), rng.getrandbits(32)])
    flags = rng.choice([0, LOCATE_MARK, LOCATE_MARK, LOCATE_MARK | MARKED_LAST])
    homa = data(length, incoming, offset, retransmit=rng.random() < 0.15, in_sequence=rng.random() < 0.3, flags=flags)
    control = common(rng.choice([*CONTROL_KINDS, 0, 0xFF])) + rng.randbytes(8)
    others = [(HOMA, control), *((protocol, rng.randbytes(rng.randrange(1_400))) for protocol in (UDP, TCP, 1))]
    return rng.choice([(HOMA, homa)] * 5 + others)


def frame(rng, edges):
    version, (protocol, body) = rng.choice([4, 4, 6]), payload(rng, edges)
    fields = {"dst": rng.choice(HOSTS[version]), "tos": rng.randrange(256), "ttl": rng.choice([0, 1, 2, *[64] * 9])}
    if version == 4:
        fields.update(id=rng.getrandbits(16), flags=rng.choice([0, 0, 1, 2]), frag=rng.choice([0] * 9 + [185]))
        fields.update(options=b"\x01" * 4 * rng.choice([0] * 6 + [1, 10]))
        if rng.random() < 0.04:
            fields.update(ihl=rng.randrange(16))
    fields.update(macs=(MACS[3], rng.choice(MACS)))
    carrier = rng.choice([HOMA, HOMA, TCP, UDP]) if protocol == HOMA else None
    if carrier == TCP:
        made = bytearray(in_tcp(version, body, **fields))
    elif carrier == UDP:
        ports = (rng.getrandbits(16), rng.choice([4_000, 4_000, 4_791, 48_792]))
        made = bytearray(in_udp(version, body, ports, has_checksum=rng.random() < 0.7, **fields))
    else:
        made = bytearray(ip(version, body, protocol, **fields))
    damage = rng.random()
    if damage < 0.1:
        del made[rng.randint(15, 110) :]
    elif damage < 0.2:
        made[rng.randrange(14, min(len(made), 100))] ^= 1 << rng.randrange(8)
    elif damage < 0.23:
        made[12:14] = rng.choice([b"\x08\x06", b"\x08\x00", b"\x86\xdd", b"\x89\x15"])
    return bytes(made)


class TheSwitchAnswersAsStockBmv2Did(HomaTest):
    def answers(self, seed):
        """Yields a digest of what went in and what came out, and both in full, for each burst and the counters."""
        rng = random.Random(seed)
        edges = [*(rng.randrange(1, 1 << bits) + bits for bits in range(6, 20, 2)), MAX_LENGTH]
        fill_forwarding(rng)
        fill_priorities(rng, edges)
        for _ in range(BURSTS):
            frames, port = [frame(rng, edges) for _ in range(BURST)], rng.choice(PORTS)
            sent = [made.hex() for made in frames]
            left = [(port, out.hex()) for port, out in self.exchange(frames, port)]
            yield f"{digest(sent)} {len(left)} {digest(left)}", (sent, left)
        cells = [sorted(counts("queue_traffic").items())]
        for name in ("queue_marks", "message_sizes"):
            cells.append(sorted((index, packets) for index, (packets, _) in counts(name).items()))
        yield f"counters {digest(cells)}", cells

    def runTest(self):
        records = testutils.test_param_get("record", default=False)
        self.assertTrue(not records or os.environ["SWITCH"] == "bmv2", "only stock BMv2's answers are recorded")
        known = [] if records else json.loads(ANSWERS.read_text())
        for seed in range(STATES):
            self.unload()
            self.load()
            answers = list(self.answers(seed))
            if records:
                known.append([answer for answer, _ in answers])
            for (answer, detail), wanted in zip(answers, known[seed], strict=True):
                self.assertEqual(answer, wanted, f"state {seed}: {detail}")
        if records:
            ANSWERS.write_text(json.dumps(known, indent=0) + "\n")
