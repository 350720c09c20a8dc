// The IPv4 header checksum: checked on the way in, recomputed on the way out.

#ifndef HOMA_V1MODEL_CHECKSUM_P4
#define HOMA_V1MODEL_CHECKSUM_P4

#include "../shared/headers.p4"

#define IPV4_FIELDS { IPV4_FIXED_FIELDS, hdr.ipv4_options.bytes }

control CheckChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        verify_checksum(hdr.ipv4.isValid(), IPV4_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

control UpdateChecksum(inout headers_t hdr, inout metadata_t meta) {
    apply {
        update_checksum(hdr.ipv4.isValid(), IPV4_FIELDS, hdr.ipv4.checksum, HashAlgorithm.csum16);
    }
}

#endif
