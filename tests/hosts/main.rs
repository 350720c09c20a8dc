//! The host stack and the standalone switch, on real interfaces in namespaces of their own.

mod api;
mod commands;
#[path = "../common/mod.rs"]
mod common;
mod cutoffs;
mod device;
mod devices;
#[path = "../../host-stack/driver/examples/hello.rs"]
#[allow(unreachable_pub)]
mod hello;
mod interfaces;
mod paths;
mod udp;
mod wire;

use common::machine::{self, Need};
use common::trials;

fn main() {
    let can_run = machine::has(Need::Namespaces);
    if can_run {
        homafab_lab::live::Sandbox::enter().expect("`unshare` makes namespaces here, so we must too");
    }
    let all = trials![can_run;
        api::calls_cross_a_router_in_both_versions_of_ip_and_no_kernel_objects,
        api::thousands_of_concurrent_calls_wait_for_memory_and_get_their_own_answers,
        api::a_deadline_or_a_drop_cancels_a_call_at_both_ends,
        api::the_example_of_the_docs_runs,
        api::each_failure_has_its_own_error,
        api::tower_services_work_at_both_ends,
        commands::ping_gets_its_bytes_back_from_serve,
        commands::the_switch_refuses_bad_ports,
        udp::packets_shrink_to_what_a_route_or_a_router_allows,
        udp::a_server_answers_from_the_address_that_was_called_and_no_route_is_named,
        udp::serve_and_ping_need_no_privilege_and_name_a_wrong_key,
        udp::perf_measures_both_transports_and_its_figures_agree,
        paths::hosts_with_unequal_mtus_find_the_smaller,
        paths::what_the_kernel_knows_of_an_mtu_is_obeyed,
        paths::a_routers_too_big_shrinks_packets_in_both_versions_of_ip,
        paths::a_call_to_the_hosts_own_address_points_to_loopback,
        cutoffs::a_push_makes_a_bare_switch_forward_and_classify,
        cutoffs::a_thousand_pushes_under_traffic_lose_and_misclassify_nothing,
        cutoffs::watch_measures_pushes_tells_hosts_and_outlives_the_switch_and_its_primary,
        cutoffs::a_dead_or_wrong_target_is_named,
        cutoffs::one_push_programs_a_whole_fabric_or_none_of_it,
        cutoffs::mutual_tls_admits_only_clients_with_a_certificate,
        interfaces::tcp_crosses_with_offloads_on_and_every_count_is_the_kernels,
        interfaces::tags_and_the_longest_frames_cross_unchanged,
        interfaces::a_program_parses_and_rewrites_a_tag,
        interfaces::a_frame_too_long_for_its_port_is_counted_and_the_mtu_is_named_once,
        interfaces::the_switch_outlives_an_interface_that_goes_down_or_is_replaced,
        interfaces::a_hosts_socket_takes_any_mtu_and_fails_only_when_its_interface_is_deleted,
        devices::the_best_standby_takes_over_where_the_server_promotes_nobody,
        devices::a_tofino_is_device_0_needs_its_ports_and_may_install_slowly,
        devices::a_push_reaches_hosts_that_leave_incoming_zero,
        devices::watch_asks_stratum_for_no_single_cell,
    ];
    let with_gso = trials![can_run && interfaces::has_udp_gso();
        interfaces::udp_sent_with_gso_arrives_as_its_datagrams,
        interfaces::a_tagged_super_frame_is_cut_into_tagged_frames,
        udp::the_switch_gives_sealed_messages_their_levels_and_a_black_hole_is_found,
    ];
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), all.into_iter().chain(with_gso).collect()).exit();
}
