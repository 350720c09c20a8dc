// Uses the parts of v1model that live between the program and its controller. The frame says which.
//
// p4c-bm2-ss control.p4 -o control.json --p4runtime-files control.p4info.txtpb,control.p4info.bin

#include <core.p4>
#include <v1model.p4>

enum bit<8> Op { PASS = 0, PROFILE = 1, SELECT = 2, LEARN = 3, FLOW = 4, CHECK = 5, DETOUR = 6, WIDE = 7, FIXED = 8 }

// No switch in the tests has this port.
const bit<9> NOWHERE = 77;

header ethernet_t { bit<48> dst; bit<48> src; bit<16> ethertype; }
header request_t { Op op; bit<8> key; bit<8> flow; bit<8> result; }
header wide_t { bit<200> a; bit<200> b; }

struct headers_t {
    ethernet_t ethernet;
    request_t request;
    wide_t wide;
}

struct metadata_t {}

struct learned_t { bit<48> src; bit<8> result; }

parser Parse(packet_in packet, out headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".other_types") value_set<bit<16>>(2) other_types;

    state start {
        packet.extract(hdr.ethernet);
        transition select(hdr.ethernet.ethertype) { 0x88B6 : request; other_types : request; default : accept; }
    }
    state request {
        packet.extract(hdr.request);
        transition select(hdr.request.op) { Op.WIDE : wide; default : accept; }
    }
    state wide {
        hdr.wide = packet.lookahead<wide_t>();
        packet.advance(400);
        transition accept;
    }
}

control In(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    @name(".profile") action_profile(2) profile;
    @name(".selector") action_selector(HashAlgorithm.identity, 16, 8) flow_selector;
    @name(".fixed_traffic") direct_counter(CounterType.packets) fixed_traffic;
    @name(".offsets") register<bit<8>>(4) offsets;
    register<bit<200>>(1) last_wide;

    @name(".forward")
    action forward(bit<9> port) { standard.egress_spec = port; }

    @name(".answer")
    action answer(bit<8> result) { hdr.request.result = result; }

    @name(".macs")
    table macs {
        key = { hdr.ethernet.dst : exact @name("dst"); }
        actions = { forward; }
    }

    @name(".by_profile")
    table by_profile {
        key = { hdr.request.key : exact @name("key"); }
        actions = { answer; forward; }
        implementation = profile;
    }

    @name(".by_selector")
    table by_selector {
        key = { hdr.request.key : exact @name("key"); hdr.request.flow : selector; }
        actions = { answer; }
        implementation = flow_selector;
    }

    @name(".flows")
    table flows {
        key = { hdr.request.key : exact @name("key"); }
        actions = { answer; NoAction; }
        support_timeout = true;
    }

    @name(".fixed")
    table fixed {
        key = { hdr.request.key : optional @name("key"); }
        actions = { answer; }
        const entries = { 1 : answer(11); }
        counters = fixed_traffic;
    }

    apply {
        macs.apply();
        if (!hdr.request.isValid()) {
            return;
        }
        if (hdr.request.op == Op.PASS) {
            offsets.read(hdr.request.result, (bit<32>) hdr.request.key);
            hdr.request.result = hdr.request.result + 1;
        } else if (hdr.request.op == Op.PROFILE) {
            switch (by_profile.apply().action_run) {
                forward : { hdr.request.result = 100; }
            }
        } else if (hdr.request.op == Op.SELECT) {
            if (by_selector.apply().miss) {
                hdr.request.result = 255;
            }
        } else if (hdr.request.op == Op.LEARN) {
            digest<learned_t>(1, { hdr.ethernet.src, hdr.request.key });
            exit;
        } else if (hdr.request.op == Op.FLOW) {
            flows.apply();
        } else if (hdr.request.op == Op.CHECK) {
            log_msg("key {} is {} with a sign", { hdr.request.key, (int<8>) hdr.request.key });
            assert(hdr.request.key != 0);
        } else if (hdr.request.op == Op.DETOUR && standard.instance_type == 0) {
            standard.egress_spec = NOWHERE;
        } else if (hdr.request.op == Op.WIDE) {
            bit<200> a = hdr.wide.a;
            bit<200> last;
            last_wide.read(last, 0);
            last_wide.write(0, a);
            hdr.request.result = a < hdr.wide.b ? 8w1 : 8w0;
            hdr.wide.a = a * hdr.wide.b - (a >> hdr.request.key);
            hdr.wide.b = last;
            hdr.wide.b[139:124] = 0xBEEF;
        } else if (hdr.request.op == Op.FIXED) {
            fixed.apply();
        }
    }
}

control Out(inout headers_t hdr, inout metadata_t meta, inout standard_metadata_t standard) {
    apply {
        if (hdr.request.isValid() && standard.egress_port == NOWHERE) {
            hdr.request.result = (bit<8>) NOWHERE;
            recirculate_preserving_field_list(0);
        }
    }
}

control NoChecksum(inout headers_t hdr, inout metadata_t meta) { apply {} }

control Deparse(packet_out packet, in headers_t hdr) { apply { packet.emit(hdr); } }

V1Switch(Parse(), NoChecksum(), In(), Out(), NoChecksum(), Deparse()) main;
