// Parsers and deparsers. Egress parses the packet afresh, and needs only its IP header.

#ifndef HOMA_TNA_PARSER_P4
#define HOMA_TNA_PARSER_P4

#include "../shared/headers.p4"

// What ingress tells egress. It travels in front of the frame.
header bridge_t {
    bit<3> padding;
    level_t level;
    bit<1> is_flooded;
    port_t ingress_port;
}

// The start of what may be a Homa header.
header marks_t {
    bit<96> before;
    bit<8> doff;
    bit<8> flags;
    bit<32> between;
    bit<16> urgent;
}

struct ingress_metadata_t {
    bridge_t bridge;
    metadata_t homa;
    bool checksum_error;
}

struct egress_metadata_t {
    bridge_t bridge;
}

parser HomaIngressParser(packet_in packet, out headers_t hdr, out ingress_metadata_t meta,
                         out ingress_intrinsic_metadata_t intrinsic) {
    Checksum() checksum;

    state start {
        packet.extract(intrinsic);
        packet.advance(PORT_METADATA_SIZE);
        meta.homa = { 0, 0, 0, 0, 0, 0, 0, 0, 0 };
        meta.checksum_error = false;
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) {
            ETHERTYPE_IPV4 : ipv4;
            ETHERTYPE_IPV6 : ipv6;
            default : accept;
        }
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        checksum.add(hdr.ipv4);
        transition select(hdr.ipv4.ihl) {
            5 : ipv4_checksum;
            default : accept;
        }
    }

    state ipv4_checksum {
        meta.checksum_error = checksum.verify();
        transition select(hdr.ipv4.fragment_offset, hdr.ipv4.protocol) {
            (0, PROTOCOL_HOMA) : homa;
            (0, PROTOCOL_TCP) : tcp;
            (0, PROTOCOL_UDP) : udp;
            default : accept;
        }
    }

    state ipv6 {
        packet.extract(hdr.ipv6);
        transition select(hdr.ipv6.next_header) {
            PROTOCOL_HOMA : homa;
            PROTOCOL_TCP : tcp;
            PROTOCOL_UDP : udp;
            default : accept;
        }
    }

    state tcp {
        marks_t marks = packet.lookahead<marks_t>();
        transition select(marks.flags, marks.urgent) {
            (HOMA_FLAGS, HOMA_URGENT) : homa;
            default : ports;
        }
    }

    state ports {
        packet.extract(hdr.ports);
        transition accept;
    }

    state udp {
        packet.extract(hdr.ports);
        packet.extract(hdr.udp);
        transition select(hdr.ports.dst, hdr.udp.checksum) {
            (ROCE_PORT, 0) : accept;
            default : udp_length;
        }
    }

    // A datagram of under 36 bytes has no room for Homa's common header, and Tofino drops a packet that it reads past.
    state udp_length {
        transition select(hdr.udp.length) {
            0 &&& 0xFFE0 : accept;
            32 &&& 0xFFFC : accept;
            default : udp_payload;
        }
    }

    state udp_payload {
        marks_t marks = packet.lookahead<marks_t>();
        transition select(marks.doff, marks.flags, marks.urgent) {
            (HOMA_DATA_DOFF, HOMA_FLAGS, HOMA_URGENT) : inner_ports;
            (HOMA_CONTROL_DOFF, HOMA_FLAGS, HOMA_URGENT) : inner_ports;
            default : accept;
        }
    }

    state inner_ports {
        packet.extract(hdr.inner_ports);
        transition homa_common;
    }

    state homa {
        packet.extract(hdr.ports);
        transition homa_common;
    }

    state homa_common {
        packet.extract(hdr.homa);
        transition select(hdr.homa.kind) {
            HOMA_DATA : homa_data;
            default : accept;
        }
    }

    state homa_data {
        packet.extract(hdr.homa_data);
        transition accept;
    }
}

control HomaIngressDeparser(packet_out packet, inout headers_t hdr, in ingress_metadata_t meta,
                            in ingress_intrinsic_metadata_for_deparser_t deparser) {
    apply {
        packet.emit(meta.bridge);
        packet.emit(hdr.ethernet);
        packet.emit(hdr.ipv4);
        packet.emit(hdr.ipv6);
        packet.emit(hdr.ports);
        packet.emit(hdr.udp);
        packet.emit(hdr.inner_ports);
        packet.emit(hdr.homa);
        packet.emit(hdr.homa_data);
    }
}

parser HomaEgressParser(packet_in packet, out headers_t hdr, out egress_metadata_t meta,
                        out egress_intrinsic_metadata_t intrinsic) {
    state start {
        packet.extract(intrinsic);
        packet.extract(meta.bridge);
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) {
            ETHERTYPE_IPV4 : ipv4;
            ETHERTYPE_IPV6 : ipv6;
            default : accept;
        }
    }

    state ipv4 {
        packet.extract(hdr.ipv4);
        transition accept;
    }

    state ipv6 {
        packet.extract(hdr.ipv6);
        transition accept;
    }
}

// The checksum is recomputed here, once, for the changes of both ingress and egress.
control HomaEgressDeparser(packet_out packet, inout headers_t hdr, in egress_metadata_t meta,
                           in egress_intrinsic_metadata_for_deparser_t deparser) {
    Checksum() checksum;

    apply {
        hdr.ipv4.checksum = checksum.update({ IPV4_FIXED_FIELDS });
        packet.emit(hdr.ethernet);
        packet.emit(hdr.ipv4);
        packet.emit(hdr.ipv6);
    }
}

#endif
