// Parser and deparser. A packet that ends early keeps the headers that were whole.

#ifndef HOMA_V1MODEL_PARSER_P4
#define HOMA_V1MODEL_PARSER_P4

#include "../shared/headers.p4"
#include "extensions.p4"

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
        transition select(hdr.ipv4.fragment_offset, hdr.ipv4.protocol) {
            (0, PROTOCOL_HOMA) : homa;
            (0, PROTOCOL_TCP) : ports;
            (0, PROTOCOL_UDP) : udp;
            default : accept;
        }
    }

    state ipv6 {
        packet.extract(hdr.ipv6);
        meta.dscp = hdr.ipv6.level ++ hdr.ipv6.dscp_low;
        transition select(hdr.ipv6.next_header) {
            PROTOCOL_HOMA : homa;
            PROTOCOL_TCP : ports;
            PROTOCOL_UDP : udp;
            default : accept;
        }
    }

    state ports {
        packet.extract(hdr.ports);
        transition accept;
    }

    state udp {
        packet.extract(hdr.ports);
        transition select(hdr.ports.dst) {
            TELEMETRY_PORT : telemetry;
            default : accept;
        }
    }

    state telemetry {
        packet.extract(hdr.telemetry);
        transition accept;
    }

    state homa {
        packet.extract(hdr.ports);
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

control HomaDeparser(packet_out packet, in headers_t hdr) {
    apply {
        packet.emit(hdr);
    }
}

#endif
