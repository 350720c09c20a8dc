// Estimates a port's backlog where the real queue is out of sight, as it is behind a kernel shaper.

#ifndef HOMA_V1MODEL_VIRTUAL_QUEUE_P4
#define HOMA_V1MODEL_VIRTUAL_QUEUE_P4

#include "../shared/types.p4"

// The switch's own unit of depth, with 32 bits of fraction.
typedef bit<64> backlog_t;

// The estimate stands in for both the depth that a packet found and the depth that it leaves behind.
control VirtualQueue(in standard_metadata_t standard, inout depth_t depth, inout depth_t depth_behind) {
    @name(".backlogs")
    register<backlog_t>(PORTS) backlogs;
    @name(".backlog_times")
    register<bit<48>>(PORTS) backlog_times;

    @name(".use_virtual_queue")
    action use_virtual_queue(backlog_t per_byte, backlog_t per_frame, backlog_t per_tick, backlog_t limit) {
        bit<32> port = (bit<32>) standard.egress_port;
        backlog_t backlog;
        bit<48> then;
        backlogs.read(backlog, port);
        backlog_times.read(then, port);

        bit<112> drained = (bit<112>) (standard.egress_global_timestamp - then) * (bit<112>) per_tick;
        backlog = (backlog_t) ((bit<112>) backlog |-| drained);
        depth = (depth_t) (backlog >> 32);
        depth_behind = depth;
        backlog = backlog + (backlog_t) standard.packet_length * per_byte + per_frame;

        backlogs.write(port, backlog - (backlog |-| limit));
        backlog_times.write(port, standard.egress_global_timestamp);
    }

    // A port with no entry keeps its real depth.
    @name(".virtual_queues")
    table virtual_queues {
        key = { standard.egress_port : ternary @name("port"); }
        actions = { use_virtual_queue; @defaultonly NoAction; }
        const default_action = NoAction();
        size = PORTS;
    }

    apply {
        virtual_queues.apply();
    }
}

#endif
