// Marks a packet by the queue that it leaves behind, as Ultra Ethernet asks. The news is then one queueing delay fresher.

#ifndef HOMA_V1MODEL_DEQUEUE_ECN_P4
#define HOMA_V1MODEL_DEQUEUE_ECN_P4

#include "../shared/headers.p4"
#include "entropy.p4"

// The chance of a mark is (depth - start) x slope / 2^32.
struct ramp_t {
    bit<1> is_set;
    depth_t start;
    bit<32> slope;
    // The depth from which every packet is marked, with one more bit so that it can be out of reach.
    bit<20> threshold;
}

control FindRamp(in port_t port, inout ramp_t ramp) {
    @name(".mark_on_dequeue")
    action mark_on_dequeue(depth_t start, bit<32> slope, bit<20> threshold) {
        ramp = { 1, start, slope, threshold };
    }

    // A port with no entry marks by `ecn_thresholds`.
    @name(".dequeue_ramps")
    table dequeue_ramps {
        key = { port : ternary @name("port"); }
        actions = { mark_on_dequeue; @defaultonly NoAction; }
        const default_action = NoAction();
        size = PORTS;
    }

    apply {
        dequeue_ramps.apply();
    }
}

control DequeueEcn(inout headers_t hdr, in ramp_t ramp, in depth_t depth, out bool marked) {
    apply {
        marked = false;
        if (depth >= ramp.start && ((hdr.ipv4.isValid() && hdr.ipv4.ecn != ECN_NOT_ECT) ||
                                    (hdr.ipv6.isValid() && hdr.ipv6.ecn != ECN_NOT_ECT))) {
            bit<16> roll;
            Dice.apply(roll);
            bit<64> chance = ((bit<64>) (depth - ramp.start) * (bit<64>) ramp.slope) >> 16;
            if ((bit<20>) depth >= ramp.threshold || (bit<64>) roll < chance) {
                marked = true;
                if (hdr.ipv4.isValid()) {
                    hdr.ipv4.ecn = ECN_CE;
                } else {
                    hdr.ipv6.ecn = ECN_CE;
                }
            }
        }
    }
}

#endif
