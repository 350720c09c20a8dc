// Homa's switch half for v1model: BMv2's simple_switch and the embedded switch.

#include <core.p4>
#include <v1model.p4>

#define PACKET_COUNTER(size) counter(size, CounterType.packets)

#include "v1model/checksum.p4"
#include "v1model/dequeue_ecn.p4"
#include "v1model/entropy.p4"
#include "v1model/parser.p4"
#include "v1model/telemetry.p4"
#include "v1model/transport_checksum.p4"
#include "v1model/trim.p4"
#include "v1model/virtual_queue.p4"

#include "shared/destinations.p4"
#include "shared/ecn.p4"
#include "shared/forwarding.p4"
#include "shared/histogram.p4"
#include "shared/priority.p4"

control HomaIngress(inout headers_t hdr, inout metadata_t meta,
                    inout standard_metadata_t standard) {
    apply {
        if (hdr.homa_data.isValid()) {
            Destinations.apply(hdr, meta);
            Histogram.apply(hdr, meta);
        }
        if (hdr.homa_data.isValid() && hdr.homa.kind == HOMA_TRIMMED) {
            // The switch that trimmed it has chosen its level.
            meta.level = meta.dscp[5:3];
        } else if (hdr.ipv4.isValid() || hdr.ipv6.isValid()) {
            Priority.apply(hdr, meta);
        }
        if (hdr.ethernet.isValid() && standard.checksum_error == 0) {
            Forwarding.apply(hdr, meta);
        } else {
            meta.drop = 1;
        }
        if (meta.drop == 0 && meta.flood_group == 0) {
            Trim.apply(hdr, meta, standard);
        }

        standard.priority = meta.level;
        standard.egress_spec = meta.port;
        standard.mcast_grp = meta.flood_group;
        if (meta.drop == 1) {
            mark_to_drop(standard);
        }
    }
}

control HomaEgress(inout headers_t hdr, inout metadata_t meta,
                    inout standard_metadata_t standard) {
    // Both are indexed by 8 * port + level.
    @name(".queue_traffic")
    counter(PORTS * LEVELS, CounterType.packets_and_bytes) queue_traffic;
    @name(".queue_marks")
    PACKET_COUNTER(PORTS * LEVELS) queue_marks;

    apply {
        if (meta.flood_group != 0 && standard.egress_port == standard.ingress_port) {
            mark_to_drop(standard);
        } else {
            counter_index_t queue = (counter_index_t) (standard.egress_port ++ meta.level);
            depth_t depth = standard.enq_qdepth;
            bool marked;
            // Overcommitment queues at the last hop on purpose, so a receiver must be able to tell its marks.
            bool tells = false;
            if (meta.last_hop == 1 && LOCATE_MARK == 1) {
                tells = (hdr.ipv4.isValid() ? hdr.ipv4.ecn : hdr.ipv6.ecn) != ECN_CE;
            }
            queue_traffic.count(queue);
            ramp_t ramp = { 0, 0, 0, 0 };
            depth_t depth_behind = standard.deq_qdepth;
            VirtualQueue.apply(standard, depth, depth_behind);
            FindRamp.apply(standard.egress_port, ramp);
            // Homa uses no telemetry, and its packets skip that table.
            if (!hdr.homa.isValid()) {
                Telemetry.apply(hdr, standard, depth_behind);
            }
            if (ramp.is_set == 1) {
                DequeueEcn.apply(hdr, ramp, depth_behind, marked);
            } else {
                Ecn.apply(hdr, standard.egress_port, depth, marked);
            }
            if (marked) {
                queue_marks.count(queue);
                if (tells && MARKED_LAST == 0) {
                    MARKED_LAST = 1;
                    AdjustChecksum.apply(hdr, MARKED_LAST_IN_WORD);
                }
            }
        }
    }
}

V1Switch(HomaParser(), CheckChecksum(), HomaIngress(),
         HomaEgress(), UpdateChecksum(), HomaDeparser()) main;
