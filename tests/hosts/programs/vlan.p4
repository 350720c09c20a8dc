// Sends a tagged frame to the port that its VLAN id names, with 100 added to the id. Drops everything else.
//
// vlan.json is what `p4c-bm2-ss` makes of this, without its `source_info`.
#include <core.p4>
#include <v1model.p4>

header ethernet_t { bit<48> dst; bit<48> src; bit<16> type; }
header vlan_t { bit<4> priority; bit<12> id; bit<16> type; }
struct headers_t { ethernet_t ethernet; vlan_t vlan; }
struct metadata_t {}

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.type) { 0x8100: vlan; default: accept; }
    }
    state vlan {
        packet.extract(hdr.vlan);
        transition accept;
    }
}

control ByVlan(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    apply {
        if (hdr.vlan.isValid()) {
            standard.egress_spec = (bit<9>) hdr.vlan.id;
            hdr.vlan.id = hdr.vlan.id + 100;
        } else {
            mark_to_drop(standard);
        }
    }
}

control NoEgress(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) { apply {} }
control NoChecksum(inout headers_t hdr, inout metadata_t meta) { apply {} }
control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), NoChecksum(), ByVlan(), NoEgress(), NoChecksum(), Deparse()) main;
