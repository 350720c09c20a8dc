// What multipath routes choose by: a flow keeps to one path, and Homa uses them all.

#ifndef HOMA_V1MODEL_ENTROPY_P4
#define HOMA_V1MODEL_ENTROPY_P4

#include "../shared/headers.p4"
#include "../shared/spraying.p4"
#include "extensions.p4"

control Dice(out bit<16> roll) {
    apply {
        random(roll, 0, 0xFFFF);
    }
}

control Entropy(in headers_t hdr, inout metadata_t meta) {
    bit<32> flow_hash = 0;

    // With one hash on every switch, the flows that a switch sent to its first next hop would all take the first at
    // the next tier too. CRC is linear, so a salt in its input would only rename the hops. This is multiply-shift
    // hashing: entropy = the top 16 bits of (hash x salt) mod 2^32, where each switch has its own odd salt.
    @name(".set_salt")
    action set_salt(bit<32> salt) {
        meta.entropy = (flow_hash * salt)[31:16];
    }

    // The default leaves the hash's low 16 bits as they are.
    @name(".ecmp_salt")
    table ecmp_salt {
        actions = { set_salt; }
        default_action = set_salt(0x10000);
        size = 1;
    }

    apply {
        bit<1> spray;
        bit<32> ports;
        Spraying.apply(hdr, spray, ports);
        if (spray == 1 && HAS_PATH == 0) {
            Dice.apply(meta.entropy);
        } else {
            // A UDP socket has one source port, so a host that chooses the path may vary only the one inside.
            if (hdr.udp.isValid() && hdr.homa.isValid() && HAS_PATH == 1) {
                ports = ports + (hdr.inner_ports.src ++ hdr.inner_ports.dst);
            }
            if (hdr.ipv4.isValid()) {
                hash(flow_hash, HashAlgorithm.crc32, 32w0,
                     { hdr.ipv4.src, hdr.ipv4.dst, hdr.ipv4.protocol, ports }, 64w0x100000000);
            } else {
                hash(flow_hash, HashAlgorithm.crc32, 32w0,
                     { hdr.ipv6.src, hdr.ipv6.dst, hdr.ipv6.next_header, ports }, 64w0x100000000);
            }
            ecmp_salt.apply();
        }
    }
}

#endif
