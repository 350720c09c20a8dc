//! The commands that show what is going on, and the configuration for switches without P4.

mod captures;
#[path = "../common/mod.rs"]
mod common;
mod dissector;
mod frames;
mod sonic;
mod switches;

use common::machine::{self, Need};
use common::trials;

fn main() {
    let mut all = Vec::from(trials![true;
        captures::decode_reads_every_encapsulation_and_layout,
        captures::decode_says_how_a_packet_travels,
        captures::every_link_type_and_tunnel_gives_the_same_packet,
        captures::a_message_counts_once_however_it_was_captured,
        captures::a_short_snap_length_gives_what_it_kept_or_says_so,
        captures::damaged_frames_do_no_harm,
        sonic::the_tables_give_each_level_a_strict_queue,
        sonic::bad_ports_are_refused,
        switches::tables_shows_homas_entries_and_leaves_the_controller_primary,
        switches::tables_and_top_read_any_program,
        switches::top_gives_rates_marks_and_drops,
        switches::a_switch_that_cannot_be_read_is_named,
    ]);
    all.extend(trials![machine::has(Need::Tshark);
        dissector::it_agrees_with_decode_at_any_snap_length,
        dissector::it_agrees_with_decode_on_captures_of_linux,
        dissector::other_traffic_is_left_alone,
    ]);
    all.extend(trials![machine::has(Need::SonicYang); sonic::the_tables_follow_sonics_yang_models]);
    libtest_mimic::run(&libtest_mimic::Arguments::from_args(), all).exit();
}
