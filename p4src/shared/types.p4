// Types and sizes that every architecture shares.

#ifndef HOMA_TYPES_P4
#define HOMA_TYPES_P4

typedef bit<48> mac_t;
typedef bit<9> port_t;
// A priority level is also an egress queue. Level 7 is served first.
typedef bit<3> level_t;
// Five nibbles is the widest range key that Tofino can match.
typedef bit<20> length_key_t;
typedef bit<19> depth_t;
// A host that the controller tracks by itself. 0 stands for all others.
typedef bit<8> destination_t;
typedef bit<9> size_bucket_t;
typedef bit<16> flood_group_t;
typedef bit<32> counter_index_t;

const length_key_t MAX_LENGTH_KEY = 0xFFFFF;

const bit<32> PORTS = 512;
const bit<32> LEVELS = 8;
const bit<32> DESTINATIONS = 256;
const bit<32> SIZE_BUCKETS = 512;
const bit<32> BANKS = 2;
#ifdef __TARGET_TOFINO__
// Larger tables would spill over more stages than the chip has.
const bit<32> ROUTES = 1024;
const bit<32> DESTINATION_CUTOFFS = 1024;
// A range takes up to eight rows of TCAM. Unless told, the compiler makes room for ranges in a quarter of the entries.
#define TOFINO_RANGES(entries) @entries_with_ranges(entries)
#else
const bit<32> ROUTES = 4096;
const bit<32> DESTINATION_CUTOFFS = BANKS * DESTINATIONS * LEVELS;
#define TOFINO_RANGES(entries)
#endif

const bit<2> ECN_NOT_ECT = 0;
const bit<2> ECN_CE = 3;

struct metadata_t {
    // The IP header's DSCP, whichever version carried it.
    bit<6> dscp;
    // Where the DATA payload lies in its message.
    bit<32> offset;
    level_t level;
    destination_t destination;
    // Set when this switch is the last before the destination.
    bit<1> last_hop;
    // What multipath routes choose a next hop by.
    bit<16> entropy;
    port_t port;
    // Nonzero sends the packet to a group in place of `port`.
    flood_group_t flood_group;
    bit<1> drop;
}

#endif
