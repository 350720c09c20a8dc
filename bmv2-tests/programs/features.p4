// Uses the parts of v1model that Homa's program does without. The frame says which.
//
// p4c-bm2-ss features.p4 -o features.json --p4runtime-files features.p4info.txtpb

#include <core.p4>
#include <v1model.p4>

const bit<9> CPU_PORT = 255;

enum bit<8> Op { PASS = 0, COUNT = 1, METER = 2, CLONE = 3, PUNT = 4, AGAIN = 5 }

@controller_header("packet_in")
header packet_in_t { bit<16> port; }
@controller_header("packet_out")
header packet_out_t { bit<16> port; }

header ethernet_t { bit<48> dst; bit<48> src; bit<16> ethertype; }
header request_t { Op op; bit<8> key; bit<8> result; bit<8> labels; }
header label_t { bit<8> port; bit<8> is_last; }

struct headers_t {
    packet_in_t punted;
    packet_out_t injected;
    ethernet_t ethernet;
    request_t request;
    label_t[3] labels;
}

struct metadata_t {}

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    state start {
        transition select(standard.ingress_port) { CPU_PORT : injected; default : ethernet; }
    }
    state injected {
        packet.extract(hdr.injected);
        transition accept;
    }
    state ethernet {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) { 0x88B6 : request; default : accept; }
    }
    state request {
        packet.extract(hdr.request);
        transition select(hdr.request.labels) { 0 : accept; default : label; }
    }
    state label {
        packet.extract(hdr.labels.next);
        transition select(hdr.labels.last.is_last) { 0 : label; default : accept; }
    }
}

control In(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".seen") register<bit<8>>(256) seen;
    @name(".meters") meter(256, MeterType.packets) meters;
    @name(".mac_traffic") direct_counter(CounterType.packets_and_bytes) mac_traffic;

    @name(".forward")
    action forward(bit<9> port) { standard.egress_spec = port; }

    @name(".macs")
    table macs {
        key = { hdr.ethernet.dst : exact @name("dst"); }
        actions = { forward; }
        counters = mac_traffic;
    }

    apply {
        if (hdr.injected.isValid()) {
            standard.egress_spec = (bit<9>) hdr.injected.port;
            hdr.injected.setInvalid();
            return;
        }
        macs.apply();
        if (!hdr.request.isValid()) {
            return;
        }
        bit<32> key = (bit<32>) hdr.request.key;
        if (hdr.labels[0].isValid()) {
            standard.egress_spec = (bit<9>) hdr.labels[0].port;
            hdr.labels.pop_front(1);
            hdr.request.labels = hdr.request.labels - 1;
        } else if (hdr.request.op == Op.COUNT) {
            seen.read(hdr.request.result, key);
            hdr.request.result = hdr.request.result |+| 1;
            seen.write(key, hdr.request.result);
        } else if (hdr.request.op == Op.METER) {
            meters.execute_meter(key, hdr.request.result);
        } else if (hdr.request.op == Op.CLONE) {
            clone(CloneType.I2E, key);
        } else if (hdr.request.op == Op.PUNT) {
            hdr.punted = { (bit<16>) standard.ingress_port };
            standard.egress_spec = CPU_PORT;
        }
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    apply {
        if (hdr.request.isValid() && hdr.request.op == Op.CLONE) {
            hdr.request.result = (bit<8>) standard.instance_type;
        } else if (hdr.request.isValid() && hdr.request.op == Op.AGAIN && hdr.request.key != 0) {
            // A key of 255 goes round for ever.
            if (hdr.request.key != 255) {
                hdr.request.key = hdr.request.key - 1;
            }
            hdr.request.result = hdr.request.result + 1;
            recirculate_preserving_field_list(0);
        }
    }
}

control NoChecksum(inout headers_t hdr, inout metadata_t meta) { apply {} }

control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), Deparse()) main;
