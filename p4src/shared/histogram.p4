// Counts each message once, by destination and size, at its last hop.

#ifndef HOMA_HISTOGRAM_P4
#define HOMA_HISTOGRAM_P4

#include "headers.p4"

// The architecture's top defines PACKET_COUNTER before this file.
control Histogram(in headers_t hdr, in metadata_t meta) {
    size_bucket_t found = 0;
    counter_index_t cell = 0;

    // Tofino cannot compute an index in the step that uses it.
    @hidden
    action locate() {
        cell[16:9] = meta.destination;
        cell[8:0] = found;
    }

    @name(".message_sizes")
    PACKET_COUNTER(DESTINATIONS * SIZE_BUCKETS) message_sizes;

    @name(".count_message")
    action count_message(size_bucket_t bucket) {
        found = bucket;
    }

    // A log-spaced bucket is a prefix of the length: its leading zeros and next few bits.
    @name(".size_buckets")
    table size_buckets {
        key = { hdr.homa_data.message_length : lpm @name("length"); }
        actions = { count_message; @defaultonly NoAction; }
        const default_action = NoAction();
        size = SIZE_BUCKETS;
    }

    apply {
        if (meta.last_hop == 1 && meta.offset == 0 && hdr.homa_data.retransmit == 0) {
            if (size_buckets.apply().hit) {
                locate();
                message_sizes.count(cell);
            }
        }
    }
}

#endif
