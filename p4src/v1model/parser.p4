// Parser and deparser. A packet that ends early keeps the headers that were whole.

#ifndef HOMA_V1MODEL_PARSER_P4
#define HOMA_V1MODEL_PARSER_P4

#include "../shared/headers.p4"
#include "extensions.p4"

// Homa's headers, after its ports.
parser HomaHeaders(packet_in packet, inout headers_t hdr, inout metadata_t meta) {
    state start {
        packet.extract(hdr.homa);
        transition select(hdr.homa.kind) {
            HOMA_DATA : homa_data;
            HOMA_TRIMMED : homa_data;
            default : accept;
        }
    }

    state homa_data {
        packet.extract(hdr.homa_data);
        meta.offset = hdr.homa_data.offset;
        transition select(hdr.homa_data.offset) {
            OFFSET_IN_SEQUENCE : offset_in_sequence;
            default : accept;
        }
    }

    state offset_in_sequence {
        meta.offset = hdr.homa.sequence;
        transition accept;
    }
}

// What follows an IP header.
//
// The embedded switch has faster code for the first few sets of headers that the parser can end with. So the common
// packets come first here, and share no state with rarer ones. p4c copies these states for each version of IP.
parser Transport(packet_in packet, inout headers_t hdr, inout metadata_t meta, in bit<8> protocol) {
    state start {
        transition select(protocol) {
            PROTOCOL_HOMA : homa_ports;
            PROTOCOL_TCP : tcp;
            PROTOCOL_UDP : udp;
            default : accept;
        }
    }

    state homa_ports {
        packet.extract(hdr.ports);
        transition homa;
    }

    // Looks ahead at bytes 13, 18 and 19 of the TCP header.
    state tcp {
        packet.extract(hdr.ports);
        bit<128> ahead = packet.lookahead<bit<128>>();
        transition select(ahead[55:48], ahead[15:0]) {
            (HOMA_FLAGS, HOMA_URGENT) : homa;
            default : accept;
        }
    }

    state homa {
        HomaHeaders.apply(packet, hdr, meta);
        transition accept;
    }

    // A datagram of under 36 bytes has no room for Homa's common header.
    state udp {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        transition select(hdr.ports.dst, hdr.udp.checksum, hdr.udp.length) {
            (ROCE_PORT, 0, _) : accept;
            (TELEMETRY_PORT, 0, _) : telemetry;
            (_, _, 0 &&& 0xFFE0) : other_udp;
            (_, _, 32 &&& 0xFFFC) : other_udp;
            default : udp_payload;
        }
    }

    state telemetry {
        packet.extract(hdr.telemetry);
        transition accept;
    }

    // Looks ahead at bytes 12 and 13 of the payload.
    state udp_payload {
        bit<112> ahead = packet.lookahead<bit<112>>();
        transition select(ahead[15:0]) {
            HOMA_DATA_DOFF ++ HOMA_FLAGS : inner_ports;
            HOMA_CONTROL_DOFF ++ HOMA_FLAGS : inner_ports;
            default : other_udp;
        }
    }

    // And then at bytes 18 and 19.
    state inner_ports {
        packet.extract(hdr.inner_ports);
        bit<128> ahead = packet.lookahead<bit<128>>();
        transition select(ahead[15:0]) {
            HOMA_URGENT : homa_in_udp;
            default : accept;
        }
    }

    state homa_in_udp {
        HomaHeaders.apply(packet, hdr, meta);
        transition accept;
    }

    state other_udp {
        transition select(hdr.ports.dst) {
            TELEMETRY_PORT : telemetry_with_checksum;
            default : accept;
        }
    }

    state telemetry_with_checksum {
        packet.extract(hdr.telemetry);
        transition accept;
    }
}

// p4c takes it for a mistake to pass on headers of which some are invalid.
@noWarn("uninitialized-use")
parser HomaParser(packet_in packet, out headers_t hdr, inout metadata_t meta,
                  inout standard_metadata_t standard) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) {
            ETHERTYPE_IPV4 : ipv4;
            ETHERTYPE_IPV6 : ipv6;
            default : accept;
        }
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        meta.dscp = hdr.ipv4.level ++ hdr.ipv4.dscp_low;
        transition select(hdr.ipv4.ihl) {
            5 : ipv4_payload;
            0 &&& 0xC : accept;
            4 : accept;
            default : ipv4_options;
        }
    }

    state ipv4_options {
        packet.extract(hdr.ipv4_options, (bit<32>) (hdr.ipv4.ihl - 5) << 5);
        transition ipv4_payload;
    }

    // Only the first fragment has a transport header.
    state ipv4_payload {
        transition select(hdr.ipv4.fragment_offset) {
            0 : ipv4_transport;
            default : accept;
        }
    }

    state ipv4_transport {
        Transport.apply(packet, hdr, meta, hdr.ipv4.protocol);
        transition accept;
    }

    state ipv6 {
        packet.extract(hdr.ipv6);
        meta.dscp = hdr.ipv6.level ++ hdr.ipv6.dscp_low;
        Transport.apply(packet, hdr, meta, hdr.ipv6.next_header);
        transition accept;
    }
}

control HomaDeparser(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr);
    }
}

#endif
