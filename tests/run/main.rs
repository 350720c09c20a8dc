//! `homafab run` with real packets. Nothing here depends on how fast the machine is.
//!
//! Each of these tests needs something of the machine. One that needs nothing belongs in `tests/sim`.

#[path = "../common/mod.rs"]
mod common;

mod backends;
mod calibrate;
mod doctor;
mod netns;
#[path = "../common/rack.rs"]
mod rack;
mod slurm;
mod ssh;

use common::machine::{Need, has};
use common::trials;

fn main() {
    let (namespaces, user_namespaces) = (has(Need::Namespaces), has(Need::UserNamespaces));
    let mut all = Vec::from(trials![namespaces;
        backends::rails_with_two_planes_come_through_a_failure,
        calibrate::it_writes_costs_that_slow_a_simulation,
        doctor::it_agrees_with_other_tools,
        netns::a_race_writes_every_file_and_loses_nothing,
        netns::jumbo_frames_reach_the_hosts_whole,
        netns::tcp_that_asks_for_ecn_is_marked_under_incast,
        netns::an_incast_past_the_buffer_is_trimmed,
        netns::every_message_survives_loss_duplication_and_reordering,
        netns::the_other_patterns_run_on_a_leaf_spine,
        netns::the_closed_loop_finds_traffic_that_it_was_not_told_of,
        netns::a_link_that_no_cpu_can_fill_is_not_valid,
        netns::stalls_that_set_the_p99_make_a_run_invalid,
        netns::every_reliable_transport_runs_live,
        netns::a_killed_race_leaves_nothing_behind,
    ]);
    all.extend(trials![user_namespaces;
        doctor::it_names_what_is_missing_and_the_cure,
        netns::two_unprivileged_races_at_once_do_not_collide,
        netns::where_namespaces_are_forbidden_it_says_what_to_do_and_simulates,
    ]);
    all.extend(
        trials![has(Need::Mininet) && user_namespaces; backends::the_incast_and_rails_with_a_failure_run_in_mininet],
    );
    all.extend(trials![has(Need::Bmv2) && namespaces; backends::on_bmv2_an_incast_is_marked_and_an_idle_link_is_not]);
    all.extend(trials![has(Need::Docker);
        backends::containers_run_the_incast_and_go_after_an_interruption_or_a_crash,
        backends::a_fabric_from_a_file_comes_through_a_failure_in_containers,
    ]);
    all.extend(trials![has(Need::Sshd);
        ssh::an_incast_runs_on_four_machines_whose_clocks_differ,
        ssh::each_fault_of_a_machine_or_a_path_is_named_before_any_run,
        ssh::a_killed_agent_is_named_and_costs_only_its_own_run,
        ssh::ctrl_c_leaves_nothing_behind_and_the_race_can_go_on,
        ssh::a_cut_connection_ends_both_of_its_ends,
    ]);
    all.extend(trials![namespaces; ssh::homa_over_udp_also_runs_in_namespaces]);
    all.extend(trials![true; ssh::what_real_hosts_cannot_run_is_refused_before_any_login]);
    all.extend(trials![has(Need::P4c) && namespaces; backends::an_edited_program_is_what_runs]);
    all.extend(trials![has(Need::Slurm); slurm::a_sweep_whose_task_was_cancelled_is_completed_by_submitting_it_again]);
    // One at a time: each race takes two cores, and the kernel reuses the numbers of namespaces.
    let arguments = libtest_mimic::Arguments { test_threads: Some(1), ..libtest_mimic::Arguments::from_args() };
    libtest_mimic::run(&arguments, all).exit();
}
