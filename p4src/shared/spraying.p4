// Decides whether a packet may take any path, and if not, which ports name its flow.

#ifndef HOMA_SPRAYING_P4
#define HOMA_SPRAYING_P4

#include "headers.p4"

control Spraying(in headers_t hdr, out bit<1> spray, out bit<32> ports) {
    @name(".set_spraying")
    action set_spraying(bit<1> enabled) {
        spray = enabled;
    }

    @name(".spraying")
    table spraying {
        actions = { set_spraying; }
        default_action = set_spraying(1);
        size = 1;
    }

    apply {
        spray = 0;
        ports = 0;
        // Later fragments have no ports, so the first must do without them to share their path.
        if (hdr.ports.isValid() && !(hdr.ipv4.isValid() && hdr.ipv4.flags[0:0] == 1)) {
            ports = hdr.ports.src ++ hdr.ports.dst;
        }
        if (hdr.homa.isValid()) {
            spraying.apply();
        }
    }
}

#endif
