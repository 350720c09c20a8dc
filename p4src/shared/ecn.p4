// Sets CE on ECN-capable packets that joined a long queue.

#ifndef HOMA_ECN_P4
#define HOMA_ECN_P4

#include "headers.p4"

control Ecn(inout headers_t hdr, in port_t port, in depth_t depth, out bool marked) {
    @name(".congested")
    action congested() {}

    // A range, since Tofino cannot compare a depth with a threshold that changes at run time.
    @name(".ecn_thresholds")
    table ecn_thresholds {
        key = {
            port : ternary @name("port");
            depth : range @name("depth");
        }
        actions = { congested; @defaultonly NoAction; }
        const default_action = NoAction();
        size = PORTS;
    }

    apply {
        marked = false;
        // RFC 3168, section 5: a packet that is not ECN-capable is never marked.
        if ((hdr.ipv4.isValid() && hdr.ipv4.ecn != ECN_NOT_ECT) ||
            (hdr.ipv6.isValid() && hdr.ipv6.ecn != ECN_NOT_ECT)) {
            if (ecn_thresholds.apply().hit) {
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
