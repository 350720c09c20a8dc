// What multipath routes choose by: a flow keeps to one path, and Homa uses them all.

#ifndef HOMA_TNA_ENTROPY_P4
#define HOMA_TNA_ENTROPY_P4

#include "../shared/headers.p4"
#include "../shared/spraying.p4"

control Dice(out bit<16> roll) {
    Random<bit<16>>() dice;

    apply {
        roll = dice.get();
    }
}

control Entropy(in headers_t hdr, inout metadata_t meta) {
    Hash<bit<16>>(HashAlgorithm_t.CRC32) ipv4_hash;
    Hash<bit<16>>(HashAlgorithm_t.CRC32) ipv6_hash;

    apply {
        bit<1> spray;
        bit<32> ports;
        Spraying.apply(hdr, spray, ports);
        if (spray == 1) {
            Dice.apply(meta.entropy);
        } else if (hdr.ipv4.isValid()) {
            meta.entropy = ipv4_hash.get({ hdr.ipv4.src, hdr.ipv4.dst, hdr.ipv4.protocol, ports });
        } else {
            meta.entropy = ipv6_hash.get({ hdr.ipv6.src, hdr.ipv6.dst, hdr.ipv6.next_header, ports });
        }
    }
}

#endif
