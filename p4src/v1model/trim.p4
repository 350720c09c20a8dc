// Cuts a packet to its header where it would join too deep a queue.
//
// Ingress cannot see the queues, so it keeps its own account of what it has sent to each port.

#ifndef HOMA_V1MODEL_TRIM_P4
#define HOMA_V1MODEL_TRIM_P4

#include "../shared/headers.p4"
#include "dscp_trim.p4"
#include "extensions.p4"
#include "transport_checksum.p4"

const bit<16> DATA_HEADER_BYTES = 56;
const bit<16> UDP_BYTES = 8;

// How much a link could have sent since the clock began: bytes, with 32 bits of fraction.
typedef bit<112> link_time_t;

control Trim(inout headers_t hdr, inout metadata_t meta, in standard_metadata_t standard) {
    // When each port will have sent all that it holds.
    @name(".idle_times")
    register<link_time_t>(PORTS) idle_times;
    // Indexed by 8 * port + the level that the packet had.
    @name(".queue_trims")
    counter(PORTS * LEVELS, CounterType.packets) queue_trims;

    // When the port could start on this frame's bytes.
    link_time_t start = 0;
    // The backlog, in eighths of the buffer.
    bit<32> eighths = 0;

    link_time_t backlog = 0;
    dscp_rule_t rule = { 0, 0, 0, 0, 0, 0 };

    action find_backlog(bit<64> per_tick, bit<32> buffer, bit<32> overhead) {
        link_time_t idle;
        link_time_t now = (link_time_t) standard.ingress_global_timestamp * (link_time_t) per_tick;
        idle_times.read(idle, (bit<32>) meta.port);
        backlog = idle |-| now;
        // What did not fit in the buffer was dropped, and takes no time.
        backlog = backlog - (backlog |-| ((link_time_t) buffer << 32));
        start = now + backlog + ((link_time_t) overhead << 32);
    }

    // For Homa. `per_tick` is bytes and `per_byte` eighths of the buffer, each with 32 bits of fraction.
    @name(".trim_by_backlog")
    action trim_by_backlog(bit<64> per_tick, bit<32> per_byte, bit<32> buffer, bit<32> overhead) {
        find_backlog(per_tick, buffer, overhead);
        eighths = (bit<32>) ((backlog * (link_time_t) per_byte) >> 64);
    }

    // For any other transport. The parameters from `limit` on are those of dscp_rule_t.
    @name(".trim_by_dscp")
    action trim_by_dscp(bit<64> per_tick, bit<32> buffer, bit<32> overhead, bit<32> limit, level_t level,
                        bit<32> upper_limit, bit<16> kept, level_t trimmed_level, bit<1> is_last_hop) {
        find_backlog(per_tick, buffer, overhead);
        rule = { limit, level, upper_limit, kept, trimmed_level, is_last_hop };
    }

    // A port with no entry never trims.
    @name(".trimming")
    table trimming {
        key = { meta.port : ternary @name("port"); }
        actions = { trim_by_backlog; trim_by_dscp; @defaultonly NoAction; }
        const default_action = NoAction();
        size = PORTS;
    }

    apply {
        if (trimming.apply().hit) {
            bit<32> length = standard.packet_length;
            if (!hdr.homa.isValid() && rule.limit != 0) {
                level_t level = meta.dscp[5:3];
                DscpTrim.apply(hdr, meta, rule, (bit<32>) (backlog >> 32), length);
                if (length != standard.packet_length) {
                    queue_trims.count((counter_index_t) (meta.port ++ level));
                }
            } else if (eighths >= 4 && hdr.homa_data.isValid() && MAY_TRIM == 1) {
                // What is kept after the IP header, and with it.
                bit<16> headers = hdr.udp.isValid() ? UDP_BYTES + DATA_HEADER_BYTES : DATA_HEADER_BYTES;
                bit<16> kept = headers;
                bit<16> payload;
                if (hdr.ipv4.isValid()) {
                    kept = kept + ((bit<16>) hdr.ipv4.ihl << 2);
                    payload = hdr.ipv4.total_length |-| kept;
                } else {
                    payload = hdr.ipv6.payload_length |-| kept;
                    kept = kept + IPV6_BYTES;
                }
                // A shorter message would pass the bulk data, so it is spared until the headers pile up too.
                if (payload > LEAST_TRIMMED && (meta.level <= TRIM_LEVEL || eighths >= 5)) {
                    queue_trims.count((counter_index_t) (meta.port ++ meta.level));
                    hdr.homa.kind = HOMA_TRIMMED;
                    TRIMMED_BYTES = payload;
                    if (meta.level < TRIM_LEVEL) {
                        meta.level = TRIM_LEVEL;
                    }
                    if (hdr.ipv4.isValid()) {
                        hdr.ipv4.total_length = kept;
                        hdr.ipv4.level = meta.level;
                    } else {
                        hdr.ipv6.payload_length = headers;
                        hdr.ipv6.level = meta.level;
                    }
                    RenewChecksum.apply(hdr, headers);
                    length = (bit<32>) (ETHERNET_BYTES + kept);
                    truncate(length);
                }
                // Headers must leave room for short messages. That of a message's first packet matters most.
                if (hdr.homa.kind == HOMA_TRIMMED && (eighths >= 7 || (eighths == 6 && meta.offset != 0))) {
                    meta.drop = 1;
                }
            }
            if (meta.drop == 0) {
                idle_times.write((bit<32>) meta.port, start + ((link_time_t) length << 32));
            }
        }
    }
}

#endif
