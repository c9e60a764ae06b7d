//! Twenty ways in which jobs go wrong, each with ranks as threads and as processes. Those that need
//! no mock also run on the vendor backend. `tests/c/hccl_rules.c` has them for the C interface.

mod absent;
mod actor;
mod arguments;
#[path = "../../mock/tests/child/mod.rs"]
#[allow(dead_code, reason = "other tests use the rest")]
mod child;
mod crowd;
mod disagree;
mod resources;
mod stage;

use stage::{Stage, Way};

/// Makes a test of each scene, in a module for each way.
macro_rules! cases {
    ($ways:tt: $($(#[$attribute:meta])* $name:ident: $stage:expr, $scene:path;)*) => {
        cases!(@ways $ways {$($(#[$attribute])* $name: $stage, $scene;)*});
    };
    (@ways [$($module:ident = $way:ident),*] $all:tt) => {
        $(mod $module {
            cases!(@tests $way $all);
        })*
    };
    (@tests $way:ident {$($(#[$attribute:meta])* $name:ident: $stage:expr, $scene:path;)*}) => {
        use crate::*;
        $(#[test]
        $(#[$attribute])*
        fn $name() {
            $stage.play(Way::$way, $scene);
        })*
    };
}

const FOUR: Stage = Stage::of(4);

mod anywhere {
    cases! {
        [threads = Threads, processes = Processes, vendor = Vendor]:
        case_01_counts_differ: FOUR, disagree::counts;
        case_02_types_operators_or_roots_differ: FOUR, disagree::types_operators_and_roots;
        case_03_calls_are_swapped_or_skipped: FOUR, disagree::order;
        case_04_settings_differ: FOUR, disagree::settings;
        case_05_a_rank_never_joins: Stage::of(8), absent::never_joins;
        case_06_a_rank_dies: FOUR, absent::dies;
        case_06_a_rank_leaves_early: FOUR, absent::leaves_early;
        case_07_a_rank_is_late: FOUR, absent::is_late;
        case_08_a_send_and_its_receive_differ: FOUR, absent::sizes_do_not_pair;
        case_09_a_device_or_a_rank_is_taken_twice: FOUR, absent::shares_a_place;
        case_14_sums_overflow: FOUR, arguments::overflow;
        case_16_counts_are_zero_or_tiny: FOUR, arguments::zero_and_tiny;
    }
}

mod on_the_mock {
    cases! {
        [threads = Threads, processes = Processes]:
        case_08_both_send_first: FOUR, absent::both_send_first;
        case_08_nobody_receives: Stage::of(2), absent::nobody_receives;
        case_10_notifies_run_out: FOUR.of_910b(), resources::out_of_notifies;
        case_10_streams_or_memory_run_out: FOUR, resources::out_of_streams_or_memory;
        case_11_a_buffer_is_bad: FOUR, resources::bad_buffers;
        case_12_things_are_dropped_in_flight: FOUR, resources::dropped_in_flight;
        case_13_a_transfer_fails: FOUR.with_named_ports(), resources::error_cqe;
        case_13_a_link_goes_down: FOUR.over_roce(), resources::link_down;
        case_13_a_notify_is_lost: FOUR, resources::lost_notify;
        case_15_a_count_is_absurd: FOUR, arguments::absurd_counts;
        #[ignore = "a campaign: it needs 12 GiB"]
        case_15_counts_pass_32_bits: Stage::of(2), arguments::over_32_bits;
        case_17_buffers_overlap: FOUR, arguments::in_place;
        case_18_arguments_are_invalid: FOUR, arguments::invalid;
        case_19_another_thread_or_device: FOUR, arguments::wrong_thread_or_device;
        case_20_a_table_is_stale: FOUR, arguments::stale_configuration;
        a_mismatch_among_64_ranks_fits_a_screen: Stage::of(64), crowd::mismatch;
        a_death_among_64_ranks_fits_a_screen: Stage::of(64), crowd::death;
    }
}
