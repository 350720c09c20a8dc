// Numbers the hosts that have cutoffs or a size histogram of their own.

#ifndef HOMA_DESTINATIONS_P4
#define HOMA_DESTINATIONS_P4

#include "headers.p4"

control Destinations(in headers_t hdr, inout metadata_t meta) {
    @name(".set_destination")
    action set_destination(destination_t id, bit<1> last_hop) {
        meta.destination = id;
        meta.last_hop = last_hop;
    }

    // A lone switch is everyone's last hop. In a fabric the controller changes the defaults.
    @name(".ipv4_destinations")
    table ipv4_destinations {
        key = { hdr.ipv4.dst : exact @name("dst"); }
        actions = { set_destination; }
        default_action = set_destination(0, 1);
        size = ROUTES;
    }

    @name(".ipv6_destinations")
    table ipv6_destinations {
        key = { hdr.ipv6.dst : exact @name("dst"); }
        actions = { set_destination; }
        default_action = set_destination(0, 1);
        size = ROUTES;
    }

    apply {
        if (hdr.ipv4.isValid()) {
            ipv4_destinations.apply();
        } else {
            ipv6_destinations.apply();
        }
    }
}

#endif
