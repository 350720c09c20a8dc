// The least that a switch can do: whatever comes in leaves by port 2. forward.json is p4c-bm2-ss's output for it.

#include <core.p4>
#include <v1model.p4>

struct nothing_t {}

parser Parse(packet_in packet, out nothing_t hdr, inout nothing_t meta, inout standard_metadata_t standard) {
    state start {
        transition accept;
    }
}

control Forward(inout nothing_t hdr, inout nothing_t meta, inout standard_metadata_t standard) {
    apply {
        standard.egress_spec = 2;
    }
}

control Pass(inout nothing_t hdr, inout nothing_t meta, inout standard_metadata_t standard) {
    apply {}
}

control NoChecksum(inout nothing_t hdr, inout nothing_t meta) {
    apply {}
}

control Deparse(packet_out packet, in nothing_t hdr) {
    apply {}
}

V1Switch(Parse(), NoChecksum(), Forward(), Pass(), NoChecksum(), Deparse()) main;
