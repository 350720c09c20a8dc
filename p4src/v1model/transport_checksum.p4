// Keeps the UDP or TCP header around a Homa DATA packet right when the switch changes that packet.
//
// A UDP checksum of zero means that there is none, so it stays zero, and a computed zero is sent as 0xFFFF (RFC 768).
// Over IP protocol 146 no receiver reads a checksum, and bytes 16 and 17 are left alone.

#ifndef HOMA_V1MODEL_TRANSPORT_CHECKSUM_P4
#define HOMA_V1MODEL_TRANSPORT_CHECKSUM_P4

#include "../shared/headers.p4"

#define IS_TCP ((hdr.ipv4.isValid() ? hdr.ipv4.protocol : hdr.ipv6.next_header) == PROTOCOL_TCP)

// After one 16-bit word of the Homa header has grown by `increase`: checksum = ~(~checksum + increase), as in RFC 1624.
control AdjustChecksum(inout headers_t hdr, in bit<16> increase) {
    apply {
        bit<16> old = hdr.udp.isValid() ? hdr.udp.checksum : hdr.homa.checksum;
        bit<17> sum = (bit<17>) (~old) + (bit<17>) increase;
        bit<16> checksum = ~(sum[15:0] + (bit<16>) sum[16:16]);
        if (IS_TCP) {
            hdr.homa.checksum = checksum;
        } else if (hdr.udp.isValid() && old != 0) {
            hdr.udp.checksum = checksum == 0 ? 16w0xFFFF : checksum;
        }
    }
}

// After the packet has been cut to its headers, which take `length` bytes behind the IP header.
control RenewChecksum(inout headers_t hdr, in bit<16> length) {
    apply {
        if (hdr.udp.isValid()) {
            hdr.udp.length = length;
        }
        if (IS_TCP || (hdr.udp.isValid() && hdr.udp.checksum != 0)) {
            // Zeros add nothing to the sum, so one list of fields serves both versions of IP, and both protocols.
            bit<128> src = hdr.ipv4.isValid() ? (bit<128>) hdr.ipv4.src : hdr.ipv6.src;
            bit<128> dst = hdr.ipv4.isValid() ? (bit<128>) hdr.ipv4.dst : hdr.ipv6.dst;
            bit<16> protocol = (bit<16>) PROTOCOL_TCP;
            bit<48> only_udp = 0;
            if (hdr.udp.isValid()) {
                protocol = (bit<16>) PROTOCOL_UDP;
                only_udp = length ++ hdr.inner_ports.src ++ hdr.inner_ports.dst;
            } else {
                hdr.homa.checksum = 0;
            }
            bit<16> checksum;
            hash(checksum, HashAlgorithm.csum16, 16w0,
                 { src, dst, protocol, length, hdr.ports.src, hdr.ports.dst, only_udp, HOMA_DATA_FIELDS }, 32w0x10000);
            if (hdr.udp.isValid()) {
                hdr.udp.checksum = checksum == 0 ? 16w0xFFFF : checksum;
            } else {
                hdr.homa.checksum = checksum;
            }
        }
    }
}

#endif
