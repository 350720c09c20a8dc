// Sets CE on ECN-capable packets that joined a long queue.

#ifndef HOMA_ECN_P4
#define HOMA_ECN_P4

#include "headers.p4"

// The architecture's top includes its own Dice control before this file.
control Ecn(inout headers_t hdr, in port_t port, in depth_t depth, out bool marked) {
    bit<16> odds = 0;
    bit<16> roll = 0;

    @hidden
    action compare() {
        odds = odds |-| roll;
    }

    @name(".congested")
    action congested() {}

    // Marks `chance` packets in 65,536. The controller lays these out as a ramp, as DCQCN wants.
    @name(".congested_by_chance")
    action congested_by_chance(bit<16> chance) {
        odds = chance;
    }

    // A range, since Tofino cannot compare a depth with a threshold that changes at run time.
    @name(".ecn_thresholds") TOFINO_RANGES(512)
    table ecn_thresholds {
        key = {
            port : ternary @name("port");
            depth : range @name("depth");
        }
        actions = { congested; congested_by_chance; @defaultonly NoAction; }
        const default_action = NoAction();
        size = PORTS;
    }

    apply {
        marked = false;
        // RFC 3168, section 5: a packet that is not ECN-capable is never marked.
        if ((hdr.ipv4.isValid() && hdr.ipv4.ecn != ECN_NOT_ECT) ||
            (hdr.ipv6.isValid() && hdr.ipv6.ecn != ECN_NOT_ECT)) {
            switch (ecn_thresholds.apply().action_run) {
                congested : {
                    marked = true;
                }
                congested_by_chance : {
                    Dice.apply(roll);
                    compare();
                    if (odds != 0) {
                        marked = true;
                    }
                }
            }
            if (marked) {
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
