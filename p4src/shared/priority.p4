// Chooses an IP packet's level, and writes it back so that hops without P4 follow it.

#ifndef HOMA_PRIORITY_P4
#define HOMA_PRIORITY_P4

#include "headers.p4"

control Priority(inout headers_t hdr, inout metadata_t meta) {
    bit<1> active_bank = 0;
    level_t top = 0;
    length_key_t length = 0;
    // Not zero if the packet is unscheduled.
    bit<32> unscheduled_left = 0;

    // Tofino cannot compare two fields this wide, nor subtract within a condition.
    @hidden
    action measure_unscheduled() {
        unscheduled_left = hdr.homa_data.incoming |-| meta.offset;
    }

    // Linux Homa since START_MSG, and its build for mainline, send `incoming` as zero.
    // With this plan, such DATA keeps its sender's level.
    @name(".set_plan")
    action set_plan(bit<1> bank, level_t top_level) {
        active_bank = bank;
        top = top_level;
    }

    // With this one, it takes the cutoffs if its message is shorter than `scheduled_from` bytes.
    // Subtracting here, and not in an action of its own, saves a stage on Tofino.
    @name(".set_plan_with_limit")
    action set_plan_with_limit(bit<1> bank, level_t top_level, bit<32> scheduled_from) {
        active_bank = bank;
        top = top_level;
        unscheduled_left = scheduled_from |-| hdr.homa_data.message_length;
    }

    @name(".set_level")
    action set_level(level_t level) {
        meta.level = level;
    }

    // P4Runtime batches are not atomic. The controller fills the idle bank, and then
    // one write to this table's default action puts the whole plan in force.
    @name(".plan")
    table plan {
        actions = { set_plan; set_plan_with_limit; }
        default_action = set_plan(0, 7);
        size = 1;
    }

    @name(".destination_cutoffs") TOFINO_RANGES(1024)
    table destination_cutoffs {
        key = {
            active_bank : exact @name("bank");
            meta.destination : exact @name("destination");
            length : range @name("length");
        }
        actions = { set_level; @defaultonly NoAction; }
        const default_action = NoAction();
        size = DESTINATION_CUTOFFS;
    }

    // For destinations with no cutoffs of their own. A miss keeps the sender's level.
    @name(".cutoffs") TOFINO_RANGES(16)
    table cutoffs {
        key = {
            active_bank : exact @name("bank");
            length : range @name("length");
        }
        actions = { set_level; @defaultonly NoAction; }
        const default_action = NoAction();
        size = BANKS * LEVELS;
    }

    @name(".dscp_levels")
    table dscp_levels {
        key = { meta.dscp : exact @name("dscp"); }
        actions = { set_level; }
        default_action = set_level(0);
        size = 64;
    }

    apply {
        plan.apply();
        if (hdr.homa_data.isValid()) {
            // Scheduled and resent data keep the level that the receiver asked for.
            meta.level = meta.dscp[5:3];
            if (hdr.homa_data.incoming != 0) {
                measure_unscheduled();
            }
            if (hdr.homa_data.message_length[31:20] == 0) {
                length = hdr.homa_data.message_length[19:0];
            } else {
                length = MAX_LENGTH_KEY;
            }
            if (hdr.homa_data.retransmit == 0 && unscheduled_left != 0) {
                if (destination_cutoffs.apply().miss) {
                    cutoffs.apply();
                }
            }
        } else if (hdr.homa.isValid() && hdr.homa.kind != HOMA_DATA) {
            meta.level = top;
        } else {
            dscp_levels.apply();
        }

        if (hdr.ipv4.isValid()) {
            hdr.ipv4.level = meta.level;
        } else {
            hdr.ipv6.level = meta.level;
        }
    }
}

#endif
