// In-band telemetry, as HPCC needs it: each switch records its port's load in the packets that ask.
//
// A record has three numbers, all in ticks whose length the controller sets: the time (24 bits), how long the link has
// ever been busy (24), and how long the queue behind the packet will take (16). So a host need know no link's rate.

#ifndef HOMA_V1MODEL_TELEMETRY_P4
#define HOMA_V1MODEL_TELEMETRY_P4

#include "../shared/headers.p4"

control Telemetry(inout headers_t hdr, in standard_metadata_t standard, in depth_t depth) {
    // Ticks, with 32 bits of fraction.
    @name(".busy_times")
    register<bit<64>>(PORTS) busy_times;

    bit<64> record = 0;

    // Each parameter is a number of ticks, with 32 bits of fraction.
    @name(".measure_load")
    action measure_load(bit<48> per_byte, bit<64> per_frame, bit<64> per_depth, bit<48> per_clock) {
        bit<64> busy;
        busy_times.read(busy, (bit<32>) standard.egress_port);
        bit<96> now = (bit<96>) standard.egress_global_timestamp * (bit<96>) per_clock;
        bit<96> queue = ((bit<96>) depth * (bit<96>) per_depth) >> 32;
        queue = queue - (queue |-| 0xFFFF);
        record = now[55:32] ++ busy[55:32] ++ queue[15:0];
        busy = busy + (bit<64>) standard.packet_length * (bit<64>) per_byte + per_frame;
        busy_times.write((bit<32>) standard.egress_port, busy);
    }

    // A port with no entry records nothing.
    @name(".telemetry")
    table telemetry {
        key = { standard.egress_port : ternary @name("port"); }
        actions = { measure_load; @defaultonly NoAction; }
        const default_action = NoAction();
        size = PORTS;
    }

    apply {
        // The newest record comes first. On a path of over five switches, the first ones' are lost.
        if (telemetry.apply().hit) {
            if (hdr.telemetry.isValid()) {
                hdr.telemetry.hops = hdr.telemetry.hops |+| 1;
                hdr.telemetry.record4 = hdr.telemetry.record3;
                hdr.telemetry.record3 = hdr.telemetry.record2;
                hdr.telemetry.record2 = hdr.telemetry.record1;
                hdr.telemetry.record1 = hdr.telemetry.record0;
                hdr.telemetry.record0 = record;
            }
        }
    }
}

#endif
