//! The gateway between real kernel stacks, all in namespaces of this process's own.
#![allow(clippy::unwrap_used)]

mod bounds;
mod endings;
mod garbage;
mod links;
mod names;
mod senders;
mod speed;
mod stand_in;
mod stations;
mod streams;
mod world;

use libtest_mimic::{Arguments, Trial};

macro_rules! trials {
    ($($test:path),* $(,)?) => {
        vec![$(Trial::test(stringify!($test), || { $test(); Ok(()) })),*]
    };
}

fn main() {
    let mut arguments = Arguments::from_args();
    if let Err(why) = world::enter() {
        return eprintln!("SKIPPED: the gateway's tests need root and taps: {why}");
    }
    // The tests mostly wait, so several can share a processor.
    arguments.test_threads.get_or_insert(4);
    let mut trials = trials![
        streams::bytes_and_a_half_close_pass_both_ways,
        streams::failures_to_connect_look_native,
        streams::resets_pass_both_ways,
        streams::a_side_that_does_not_read_holds_up_the_other,
        streams::a_forgotten_flow_is_reaped,
        streams::flows_are_bounded,
        streams::only_a_host_word_reaches_the_host,
        streams::the_api_is_served_unless_the_network_is_off,
        streams::reset_all_cuts_what_is_open_and_delivers_what_was_closed,
        streams::datagrams_pass_and_bounce,
        names::a_name_admits_its_addresses,
        names::other_types_go_to_the_hosts_servers,
        links::an_unprivileged_vmm_carries_offloaded_frames,
        links::no_byte_is_lost_between_links,
        links::a_clone_is_reset_and_may_reuse_its_ports,
        garbage::a_reset_of_an_earlier_flow_spares_one_that_connects,
        links::qemu_takes_its_descriptor,
        names::an_unknown_type_is_not_implemented,
        endings::acknowledged_bytes_outlive_the_gateway,
        endings::a_last_datagram_outlives_the_gateway,
        endings::a_clone_is_told_of_dead_connections,
        endings::no_reply_reaches_a_forgotten_datagram,
        endings::a_stuck_server_is_given_up,
        bounds::abandoned_connects_make_way,
        bounds::all_instances_share_a_budget_of_sockets,
        bounds::a_tenant_has_a_share_of_the_look_ups,
        bounds::a_denial_does_not_wait_for_every_name,
        stations::each_function_has_its_own_rules_names_and_hooks,
        stations::equal_ports_do_not_meet,
        stations::a_station_forgets_only_its_own_datagrams,
        stations::a_new_sandbox_may_reuse_a_stale_flows_port,
        stations::the_gateways_methods_cover_every_station,
        stations::a_wide_fan_out_works_within_one_bound_on_connections,
        senders::only_a_station_with_a_network_is_heard,
        senders::a_link_that_is_not_shared_has_no_stations,
        senders::stations_are_bounded,
        senders::a_functions_sandboxes_share_its_reports,
        senders::queries_are_bounded_by_the_number_of_stations,
        garbage::no_frame_breaks_the_gateway,
    ];
    trials.extend(
        trials![speed::measure]
            .into_iter()
            .map(|it| it.with_ignored_flag(true)),
    );
    libtest_mimic::run(&arguments, trials).exit();
}
