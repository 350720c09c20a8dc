// Chooses where a packet goes: by IP prefix, else by MAC address, else everywhere.

#ifndef HOMA_FORWARDING_P4
#define HOMA_FORWARDING_P4

#include "headers.p4"

// The architecture's top includes its own Entropy control before this file.
control Forwarding(inout headers_t hdr, inout metadata_t meta) {
    bit<1> routed = 0;
    bit<8> group = 0;

    @name(".route")
    action route(port_t port, mac_t src_mac, mac_t dst_mac) {
        meta.port = port;
        hdr.ethernet.src = src_mac;
        hdr.ethernet.dst = dst_mac;
        routed = 1;
    }

    @name(".route_to_group")
    action route_to_group(bit<8> id) {
        group = id;
    }

    @name(".forward")
    action forward(port_t port) {
        meta.port = port;
    }

    @name(".flood")
    action flood(flood_group_t id) {
        meta.flood_group = id;
    }

    @name(".drop")
    action drop() {
        meta.drop = 1;
    }

    @name(".ipv4_routes")
    table ipv4_routes {
        key = { hdr.ipv4.dst : lpm @name("dst"); }
        actions = { route; route_to_group; drop; @defaultonly NoAction; }
        const default_action = NoAction();
        size = ROUTES;
    }

    @name(".ipv6_routes")
    table ipv6_routes {
        key = { hdr.ipv6.dst : lpm @name("dst"); }
        actions = { route; route_to_group; drop; @defaultonly NoAction; }
        const default_action = NoAction();
        size = ROUTES;
    }

    // The controller shares the entropy's range out among a group's next hops.
    @name(".next_hops") TOFINO_RANGES(1024)
    table next_hops {
        key = {
            group : exact @name("group");
            meta.entropy : range @name("entropy");
        }
        actions = { route; @defaultonly drop; }
        const default_action = drop();
#ifdef __TARGET_TOFINO__
        size = 1024;
#else
        size = 16384;
#endif
    }

    // Unknown addresses flood, which carries ARP and neighbour discovery.
    @name(".macs")
    table macs {
        key = { hdr.ethernet.dst : exact @name("dst"); }
        actions = { forward; flood; drop; }
        default_action = flood(1);
        size = ROUTES;
    }

    apply {
#ifdef __TARGET_TOFINO__
        // Beside the routes and not after them, which saves stages.
        Entropy.apply(hdr, meta);
#endif
        if (hdr.ipv4.isValid()) {
            ipv4_routes.apply();
        } else if (hdr.ipv6.isValid()) {
            ipv6_routes.apply();
        }
        if (group != 0) {
#ifndef __TARGET_TOFINO__
            Entropy.apply(hdr, meta);
#endif
            next_hops.apply();
        }

        if (routed == 0) {
            macs.apply();
        } else if (hdr.ipv4.isValid() && hdr.ipv4.ttl > 1) {
            hdr.ipv4.ttl = hdr.ipv4.ttl - 1;
        } else if (hdr.ipv6.isValid() && hdr.ipv6.hop_limit > 1) {
            hdr.ipv6.hop_limit = hdr.ipv6.hop_limit - 1;
        } else {
            meta.drop = 1;
        }
    }
}

#endif
