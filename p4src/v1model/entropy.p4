// What multipath routes choose by: a flow keeps to one path, and Homa uses them all.

#ifndef HOMA_V1MODEL_ENTROPY_P4
#define HOMA_V1MODEL_ENTROPY_P4

#include "../shared/headers.p4"
#include "../shared/spraying.p4"

control Dice(out bit<16> roll) {
    apply {
        random(roll, 0, 0xFFFF);
    }
}

control Entropy(in headers_t hdr, inout metadata_t meta) {
    apply {
        bit<1> spray;
        bit<32> ports;
        Spraying.apply(hdr, spray, ports);
        if (spray == 1) {
            Dice.apply(meta.entropy);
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
