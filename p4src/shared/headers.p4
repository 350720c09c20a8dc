// Packet headers. The Homa ones follow homa_wire.h of Linux's HomaModule.

#ifndef HOMA_HEADERS_P4
#define HOMA_HEADERS_P4

#include "types.p4"

const bit<16> ETHERTYPE_IPV4 = 0x0800;
const bit<16> ETHERTYPE_IPV6 = 0x86DD;

const bit<8> PROTOCOL_TCP = 6;
const bit<8> PROTOCOL_UDP = 17;
const bit<8> PROTOCOL_HOMA = 146;

// Every Homa header has these where TCP has its flags (SYN and RST, which TCP never sets together) and its urgent
// pointer. They tell Homa apart when it is disguised as TCP, or carried in UDP.
const bit<8> HOMA_FLAGS = 0x06;
const bit<16> HOMA_URGENT = 0xB97D;
// A UDP payload may hold any bytes, so there the byte before the flags must be one of these too.
const bit<8> HOMA_DATA_DOFF = 0xE0;
const bit<8> HOMA_CONTROL_DOFF = 0x50;
// RoCE's datagrams, which have no checksum, have an application's bytes in those places. They are never taken for Homa.
const bit<16> ROCE_PORT = 4791;

const bit<8> HOMA_DATA = 0x10;
// In a DATA header's offset: the offset is in the common header's sequence.
const bit<32> OFFSET_IN_SEQUENCE = 0xFFFFFFFF;

header ethernet_t {
    mac_t dst;
    mac_t src;
    bit<16> ethertype;
}

header ipv4_t {
    bit<4> version;
    bit<4> ihl;
    // The DSCP is these two fields: Homa carries its level in the top three bits.
    level_t level;
    bit<3> dscp_low;
    bit<2> ecn;
    bit<16> total_length;
    bit<16> identification;
    bit<3> flags;
    bit<13> fragment_offset;
    bit<8> ttl;
    bit<8> protocol;
    bit<16> checksum;
    bit<32> src;
    bit<32> dst;
}

// What the checksum covers, apart from any options.
#define IPV4_FIXED_FIELDS                                                            \
    hdr.ipv4.version, hdr.ipv4.ihl, hdr.ipv4.level, hdr.ipv4.dscp_low, hdr.ipv4.ecn, \
    hdr.ipv4.total_length, hdr.ipv4.identification, hdr.ipv4.flags,                  \
    hdr.ipv4.fragment_offset, hdr.ipv4.ttl, hdr.ipv4.protocol, hdr.ipv4.src, hdr.ipv4.dst

header ipv4_options_t {
    varbit<320> bytes;
}

header ipv6_t {
    bit<4> version;
    level_t level;
    bit<3> dscp_low;
    bit<2> ecn;
    bit<20> flow_label;
    bit<16> payload_length;
    bit<8> next_header;
    bit<8> hop_limit;
    bit<128> src;
    bit<128> dst;
}

// TCP, UDP and Homa all begin with these.
header ports_t {
    bit<16> src;
    bit<16> dst;
}

// The rest of a UDP header.
header udp_t {
    bit<16> length;
    bit<16> checksum;
}

// The rest of Homa's common header, which overlays a TCP header up to `urgent`.
header homa_t {
    bit<32> sequence;
    bit<24> unused_ack;
    bit<8> kind;
    bit<8> doff;
    bit<8> flags;
    bit<16> window;
    bit<16> checksum;
    bit<16> urgent;
    bit<64> sender_id;
}

header homa_data_t {
    bit<32> message_length;
    bit<32> incoming;
    bit<80> ack;
    bit<16> cutoff_version;
    bit<8> retransmit;
    // Padding in Linux Homa. Our extensions keep their flags here.
    bit<24> extensions;
    bit<32> offset;
}

// A whole DATA header, after its ports.
#define HOMA_DATA_FIELDS                                                                                   \
    hdr.homa.sequence, hdr.homa.unused_ack, hdr.homa.kind, hdr.homa.doff, hdr.homa.flags, hdr.homa.window, \
    hdr.homa.checksum, hdr.homa.urgent, hdr.homa.sender_id, hdr.homa_data.message_length,                  \
    hdr.homa_data.incoming, hdr.homa_data.ack, hdr.homa_data.cutoff_version, hdr.homa_data.retransmit,     \
    hdr.homa_data.extensions, hdr.homa_data.offset

#ifndef __TARGET_TOFINO__
// A UDP datagram to this port begins with room for the switches' records, and has no checksum.
const bit<16> TELEMETRY_PORT = 48792;

header telemetry_t {
    bit<16> hops;
    bit<64> record0;
    bit<64> record1;
    bit<64> record2;
    bit<64> record3;
    bit<64> record4;
}
#endif

struct headers_t {
    ethernet_t ethernet;
    ipv4_t ipv4;
    ipv4_options_t ipv4_options;
    ipv6_t ipv6;
    ports_t ports;
    udp_t udp;
    // Homa's own ports, where `ports` are UDP's.
    ports_t inner_ports;
    homa_t homa;
    homa_data_t homa_data;
#ifndef __TARGET_TOFINO__
    telemetry_t telemetry;
#endif
}

#endif
