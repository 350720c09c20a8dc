// What multipath routes choose by: a flow keeps to one path, and Homa uses them all.

#ifndef HOMA_V1MODEL_ENTROPY_P4
#define HOMA_V1MODEL_ENTROPY_P4

#include "../shared/headers.p4"

control Entropy(in headers_t hdr, inout metadata_t meta) {
    bit<1> spray = 0;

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
        bit<32> ports = 0;
        // Later fragments have no ports, so the first must do without them to share their path.
        if (hdr.ports.isValid() && !(hdr.ipv4.isValid() && hdr.ipv4.flags[0:0] == 1)) {
            ports = hdr.ports.src ++ hdr.ports.dst;
        }
        if (hdr.homa.isValid()) {
            spraying.apply();
        }

        if (spray == 1) {
            random(meta.entropy, 0, 0xFFFF);
        } else if (hdr.ipv4.isValid()) {
            hash(meta.entropy, HashAlgorithm.crc32, 32w0,
                 { hdr.ipv4.src, hdr.ipv4.dst, hdr.ipv4.protocol, ports }, 32w0x10000);
        } else {
            hash(meta.entropy, HashAlgorithm.crc32, 32w0,
                 { hdr.ipv6.src, hdr.ipv6.dst, hdr.ipv6.next_header, ports }, 32w0x10000);
        }
    }
}

#endif
