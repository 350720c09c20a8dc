// Counts each message once, by destination and size, at its last hop.

#ifndef HOMA_V1MODEL_HISTOGRAM_P4
#define HOMA_V1MODEL_HISTOGRAM_P4

#include "../shared/headers.p4"

control Histogram(in headers_t hdr, in metadata_t meta) {
    @name(".message_sizes")
    counter(DESTINATIONS * SIZE_BUCKETS, CounterType.packets) message_sizes;

    @name(".count_message")
    action count_message(size_bucket_t bucket) {
        message_sizes.count((bit<32>) (meta.destination ++ bucket));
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
            size_buckets.apply();
        }
    }
}

#endif
