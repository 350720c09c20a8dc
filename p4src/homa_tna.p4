// Homa's switch half for Tofino. It has been compiled for the chip, and has not run on one.

#include <core.p4>
#include <tna.p4>

#define PACKET_COUNTER(size) Counter<bit<32>, counter_index_t>(size, CounterType_t.PACKETS)

#include "tna/entropy.p4"
#include "tna/parser.p4"

#include "shared/destinations.p4"
#include "shared/ecn.p4"
#include "shared/forwarding.p4"
#include "shared/histogram.p4"
#include "shared/priority.p4"

control HomaIngress(inout headers_t hdr, inout ingress_metadata_t meta,
                    in ingress_intrinsic_metadata_t intrinsic,
                    in ingress_intrinsic_metadata_from_parser_t from_parser,
                    inout ingress_intrinsic_metadata_for_deparser_t deparser,
                    inout ingress_intrinsic_metadata_for_tm_t tm) {
    apply {
        // Tofino's parser can neither join fields nor go back to one that it has passed.
        if (hdr.ipv4.isValid()) {
            meta.homa.dscp = hdr.ipv4.level ++ hdr.ipv4.dscp_low;
        } else {
            meta.homa.dscp = hdr.ipv6.level ++ hdr.ipv6.dscp_low;
        }
        if (hdr.homa_data.offset == OFFSET_IN_SEQUENCE) {
            meta.homa.offset = hdr.homa.sequence;
        } else {
            meta.homa.offset = hdr.homa_data.offset;
        }

        if (hdr.homa_data.isValid()) {
            Destinations.apply(hdr, meta.homa);
            Histogram.apply(hdr, meta.homa);
        }
        if (hdr.ipv4.isValid() || hdr.ipv6.isValid()) {
            Priority.apply(hdr, meta.homa);
        }
        Forwarding.apply(hdr, meta.homa);

        tm.qid = (QueueId_t) meta.homa.level;
        meta.bridge.setValid();
        meta.bridge.level = meta.homa.level;
        meta.bridge.ingress_port = intrinsic.ingress_port;
        if (meta.homa.flood_group == 0) {
            meta.bridge.is_flooded = 0;
            tm.ucast_egress_port = meta.homa.port;
        } else {
            meta.bridge.is_flooded = 1;
            tm.mcast_grp_a = meta.homa.flood_group;
        }
        // The checksum unit covers the fixed header alone, so a packet with options cannot be passed on.
        if (meta.homa.drop == 1 || meta.checksum_error || (hdr.ipv4.isValid() && hdr.ipv4.ihl != 5)) {
            deparser.drop_ctl = 1;
        }
    }
}

control HomaEgress(inout headers_t hdr, inout egress_metadata_t meta,
                   in egress_intrinsic_metadata_t intrinsic,
                   in egress_intrinsic_metadata_from_parser_t from_parser,
                   inout egress_intrinsic_metadata_for_deparser_t deparser,
                   inout egress_intrinsic_metadata_for_output_port_t output) {
    // Both are indexed by 8 * port + level.
    @name(".queue_traffic")
    Counter<bit<64>, counter_index_t>(PORTS * LEVELS, CounterType_t.PACKETS_AND_BYTES) queue_traffic;
    @name(".queue_marks")
    PACKET_COUNTER(PORTS * LEVELS) queue_marks;
    counter_index_t queue = 0;

    @hidden
    action locate() {
        queue[11:3] = intrinsic.egress_port;
        queue[2:0] = meta.bridge.level;
    }

    apply {
        if (meta.bridge.is_flooded == 1 && intrinsic.egress_port == meta.bridge.ingress_port) {
            deparser.drop_ctl = 1;
        } else {
            bool marked;
            locate();
            // The bridge header is not part of the frame.
            queue_traffic.count(queue, (bit<32>) meta.bridge.minSizeInBytes());
            // The depth is in cells of 80 bytes.
            Ecn.apply(hdr, intrinsic.egress_port, intrinsic.enq_qdepth, marked);
            if (marked) {
                queue_marks.count(queue);
            }
        }
    }
}

Pipeline(HomaIngressParser(), HomaIngress(), HomaIngressDeparser(),
         HomaEgressParser(), HomaEgress(), HomaEgressDeparser()) pipe;

Switch(pipe) main;
