// Trims any transport's packets, as Ultra Ethernet's switches do: the DSCP says which may be cut, and which have been.
//
// Only the IP header changes. A UDP header keeps its length, which tells the receiver how much there was.

#ifndef HOMA_V1MODEL_DSCP_TRIM_P4
#define HOMA_V1MODEL_DSCP_TRIM_P4

#include "../shared/headers.p4"

const bit<16> ETHERNET_BYTES = 14;
const bit<16> IPV6_BYTES = 40;
// Cutting off less than this would save too little to be worth a round trip.
const bit<16> LEAST_TRIMMED = 256;

// The low three bits of the DSCP. The high three are the level.
const bit<3> DSCP_TRIMMABLE = 3;
const bit<3> DSCP_TRIMMED_AT_LAST_HOP = 5;
const bit<3> DSCP_TRIMMED = 7;

// What the controller has set for the packet's port.
struct dscp_rule_t {
    // The backlog in bytes that a packet of `level` or below may not exceed. Zero if the port has no rule.
    bit<32> limit;
    level_t level;
    // The same for a higher level, which passes the rest and so needs room of its own.
    bit<32> upper_limit;
    // How many bytes to keep after the IP header, and the level that they then take.
    bit<16> kept;
    level_t trimmed_level;
    bit<1> is_last_hop;
}

// `length` is the frame's. It becomes less than the packet's own if the packet is cut.
control DscpTrim(inout headers_t hdr, inout metadata_t meta, in dscp_rule_t rule, in bit<32> backlog,
                 inout bit<32> length) {
    apply {
        bit<3> code = meta.dscp[2:0];
        if (code == DSCP_TRIMMABLE || code == DSCP_TRIMMED || code == DSCP_TRIMMED_AT_LAST_HOP) {
            meta.level = meta.dscp[5:3];
            bit<16> ip_header = IPV6_BYTES;
            if (hdr.ipv4.isValid()) {
                ip_header = (bit<16>) hdr.ipv4.ihl << 2;
            }
            bit<32> cut_length = (bit<32>) (ETHERNET_BYTES + ip_header + rule.kept);
            if (code == DSCP_TRIMMABLE && length > cut_length + (bit<32>) LEAST_TRIMMED) {
                // The limit wavers by a frame either way. Otherwise, of senders in step, the same one would always win.
                bit<8> roll;
                random(roll, 0, 0xFF);
                bit<32> limit = meta.level > rule.level ? rule.upper_limit : rule.limit;
                if (backlog + ((length * (bit<32>) roll) >> 7) > limit) {
                    code = rule.is_last_hop == 1 ? DSCP_TRIMMED_AT_LAST_HOP : DSCP_TRIMMED;
                    meta.level = rule.trimmed_level;
                    length = cut_length;
                    truncate(length);
                    if (hdr.ipv4.isValid()) {
                        hdr.ipv4.total_length = ip_header + rule.kept;
                    } else {
                        hdr.ipv6.payload_length = rule.kept;
                    }
                }
            }
            if (hdr.ipv4.isValid()) {
                hdr.ipv4.level = meta.level;
                hdr.ipv4.dscp_low = code;
            } else {
                hdr.ipv6.level = meta.level;
                hdr.ipv6.dscp_low = code;
            }
        }
    }
}

#endif
