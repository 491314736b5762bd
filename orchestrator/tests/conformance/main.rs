//! Scenarios that every backend must pass, run through the real binary as a user would.
//!
//! Two scenarios run at a time, and pass their daemons on, as booting is slow under emulation.
//! Where this machine cannot run Firecracker, its scenarios run in `tools/lab`.

#![allow(clippy::unwrap_used)]

mod access;
mod ahead;
mod benchmarks;
mod closed_off;
mod cluster;
mod daemon;
mod defaults;
mod deploying;
mod failures;
mod faults;
mod host;
mod idle;
mod installing;
mod invoking;
mod isolation;
mod java;
mod lab;
mod lambda;
mod lifecycle;
mod manual;
mod memory;
mod network;
mod observing;
mod overcommit;
mod packages;
mod pages;
mod runtimes;
mod sam;
mod sharing;
mod sources;
mod started_runtime;
mod tenancy;
mod triggers;
mod workflows;

use std::process::ExitCode;
use std::sync::Mutex;

use libtest_mimic::{Arguments, Trial};

use cluster::{balanced, bucket, hosts, index, limits, soak as cluster_soak, takeover};
use daemon::{Backend, Daemon};
use faults::{crashes, guests, power, soak, storage};
use lambda::{clients, events, guest, peers, refusals, sdk, web};
use network::{calls, connections, preconnect};
use sharing::{background, effects, rehearsal, showing, values};
use workflows::lanes::{choosing, generated, running};
use workflows::{
    apart, api, cli, clients as states_clients, examples, fanning, journal, standard, tasks,
};

type Scenario = (&'static str, fn(&mut Daemon));

macro_rules! scenarios {
    ($($module:ident::$name:ident),* $(,)?) => {
        &[$((stringify!($name), $module::$name)),*]
    };
}

/// Nothing in these depends on the backend, so they run on the fastest alone.
const ONE_BACKEND: &[Scenario] = scenarios![
    journal::a_crash_at_each_journal_write_repeats_no_journalled_task,
    clients::the_aws_cli_drives_a_functions_life,
    clients::boto3_drives_every_operation,
    sdk::the_rust_sdk_drives_a_functions_life,
    invoking::requests_past_the_limit_queue_and_then_are_refused,
    refusals::what_is_lacking_or_wrong_is_refused_by_name,
    web::fastapi_and_express_answer_in_both_payload_formats,
    web::a_browser_gets_an_origin_of_its_own_and_never_the_api,
    events::an_event_is_retried_twice_and_then_listed,
    events::accepted_events_and_pending_changes_survive_sigkill,
    triggers::settings_are_checked_stored_and_kept_from_other_tenants,
    triggers::each_tick_fires_once_among_hosts_that_are_killed,
    access::tenants_see_only_their_own_and_bad_signatures_are_refused,
    defaults::without_keys_only_root_the_starter_and_the_group_are_admitted,
    defaults::a_private_network_must_be_named_and_opened_to_the_tenant,
    defaults::qemu_runs_no_tenants_code_unless_it_is_trusted,
    access::slow_and_silent_clients_are_cut_off,
    access::a_response_says_if_its_connection_ends,
    calls::nested_calls_pass_a_full_pool_and_stop_at_a_depth,
    connections::psycopg_and_pg_query_a_database_on_the_host,
    preconnect::a_connection_that_cannot_be_opened_ahead_fails_no_request,
    java::java_takes_each_form_of_handler,
    java::javas_variables_follow_a_rotation,
    peers::the_launchers_answer_as_awss_clients_do,
    values::no_generator_repeats_though_the_launcher_does_not_know_it,
    values::a_seed_of_the_owners_keeps_its_sequence,
    values::a_warm_up_that_seeds_something_is_left_out,
    background::what_a_request_leaves_for_later_arrives_once,
    rehearsal::no_tracer_sees_a_rehearsal_and_each_sees_the_request,
    rehearsal::a_handler_may_still_bring_its_own_files_and_modules,
    rehearsal::a_rehearsal_that_goes_wrong_is_left_out,
    rehearsal::the_launchers_practice_leaves_nothing_but_hot_code,
    rehearsal::a_loaded_librarys_late_imports_come_ahead,
    effects::the_checkpoints_age_is_no_part_of_what_init_times,
    rehearsal::code_is_compiled_ahead_only_where_there_is_room,
    showing::a_redeploy_keeps_the_settings_that_it_does_not_name,
    showing::the_json_log_format_has_records_at_or_above_its_level,
    bucket::racing_writers_and_a_collector_lose_nothing,
    bucket::blobs_are_encrypted_checked_and_cached_within_a_bound,
    bucket::a_folder_joins_a_bucket_whole_and_trusts_no_other,
    bucket::the_cache_keeps_what_serves_from_memory,
    bucket::a_restored_bucket_and_a_lost_record_are_mended_by_a_deploy,
    hosts::changes_and_keys_reach_every_host,
    hosts::what_is_cached_serves_while_the_bucket_is_down,
    hosts::a_bucket_of_format_1_opens_and_is_emptied_once_all_is_deleted,
    index::a_change_moves_as_few_bytes_among_many_functions,
    index::a_host_that_lags_behind_a_checkpoint_catches_up,
    index::a_bucket_with_versioning_is_rid_of_old_versions,
    index::a_connection_that_hangs_is_given_up_and_holds_up_no_reader,
    index::a_fenced_session_stores_nothing_and_its_heir_has_all_that_it_stored,
    takeover::any_host_answers_for_any_execution_and_event,
    takeover::a_lost_hosts_events_and_executions_run_on_another,
    takeover::a_paused_owner_does_no_harm_and_joins_again,
    takeover::a_host_that_is_cut_off_alone_stops_its_executions,
    takeover::a_draining_host_stops_an_execution_for_another,
    takeover::a_folders_own_events_and_executions_move_to_the_bucket,
    takeover::a_bucket_of_format_2_opens_whole,
    limits::reserved_concurrency_and_quotas_hold_for_all_hosts_together,
    cluster_soak::three_hosts_survive_faults_with_nothing_lost_and_no_wrong_answer,
    power::a_disk_that_drops_unsynced_writes_loses_nothing_acknowledged,
    overcommit::the_next_start_clears_up_paused_guests,
    tenancy::quotas_refuse_with_lambdas_errors_and_usage_survives_a_restart,
    tenancy::logs_are_found_by_time_and_request_after_a_restart,
    tenancy::stalled_and_large_bodies_hold_up_nobody_else_and_get_429,
    tenancy::events_that_fail_on_a_full_disk_end_and_can_be_discarded,
    guests::a_guest_that_freezes_in_mid_request_is_given_up,
    guests::an_init_may_be_silent_for_long_but_not_frozen,
    guests::an_execution_may_be_silent_for_long_but_not_frozen,
    storage::a_state_folder_of_format_1_opens_whole,
    observing::logs_are_structured_and_kept_and_metrics_need_no_key,
    invoking::a_path_that_runs_without_a_daemon_has_a_trace_id,
    benchmarks::every_mode_isolates_as_it_should,
    benchmarks::the_lambda_and_step_functions_workloads_reach_their_stub,
    benchmarks::an_interrupted_suite_keeps_its_report_and_leaves_nothing_else,
    manual::the_manuals_commands_run,
    cli::the_commands_drive_a_workflows_life,
    cli::a_run_names_its_instance_and_ends_with_its_client,
    api::the_aws_cli_drives_a_state_machines_life,
    api::boto3_drives_every_operation_of_step_functions,
    api::tenants_see_only_their_own_state_machines,
    api::accepted_executions_and_stops_survive_sigkill,
    api::an_execution_outlives_sigterm_and_only_so_many_instances,
    api::an_execution_that_ends_on_a_full_disk_is_not_run_again,
    api::executions_wait_for_room_and_are_kept_within_limits,
    standard::the_commands_start_list_show_stop_and_redrive,
    standard::a_lost_hosts_journal_goes_on_on_another,
    journal::unfinished_executions_of_format_1_end,
    journal::journals_of_version_1_go_on,
    states_clients::the_aws_cli_drives_versions_workers_and_redrives,
    states_clients::opentofu_applies_plans_empty_and_destroys,
    sources::opentofu_deploys_from_s3_and_a_registry,
    sam::sam_deploy_says_what_to_use_instead,
    tasks::errors_are_retried_and_caught_and_a_dead_sandbox_is_replaced,
    tasks::the_largest_payload_passes_and_a_larger_one_fails,
    tasks::functions_that_cannot_share_a_vm_run_in_their_own,
    tasks::a_task_in_another_vm_is_stopped_at_its_time_out,
    tasks::data_that_outgrows_the_vm_fails_the_execution_alone,
    choosing::a_function_that_cannot_share_keeps_its_sandbox_and_deploy_says_why,
    choosing::lanes_are_chosen_by_flag_or_tag_and_only_with_trust,
    fanning::a_task_that_waits_for_a_sandbox_does_not_time_out,
    fanning::an_execution_keeps_its_code_when_its_function_goes,
    fanning::a_map_grows_keeps_order_and_honours_its_limit,
    fanning::spills_that_find_no_room_run_in_the_vm_after_all,
    fanning::a_failed_branch_cancels_its_siblings_and_leaves_nothing,
    fanning::tasks_that_overrun_shared_memory_run_again_in_their_own,
];

const EVERY_BACKEND: &[Scenario] = scenarios![
    guest::a_published_version_has_its_layers_and_lambdas_environment,
    guest::a_container_image_runs_and_is_rewound,
    connections::a_client_from_init_works_across_rewinds_clones_and_wakes,
    connections::the_host_is_out_of_reach_unless_a_list_admits_it,
    invoking::a_handler_gets_its_event_context_and_environment,
    invoking::the_largest_event_comes_back_whole,
    invoking::bad_requests_get_lambdas_errors,
    invoking::a_client_that_hangs_up_leaves_the_instance_well,
    invoking::logs_are_kept_followed_and_safe_to_show,
    invoking::a_path_runs_without_a_daemon,
    isolation::rewind_leaves_nothing_over_200_requests,
    isolation::none_keeps_state_and_vm_does_not,
    isolation::caller_keeps_state_for_one_caller_only,
    isolation::what_cannot_be_undone_is_replaced_and_reported,
    isolation::repeated_waste_gets_advice,
    isolation::an_old_checkpoint_is_made_afresh,
    runtimes::python_never_repeats_itself,
    values::clones_differ_at_every_level_and_under_every_isolation,
    failures::each_gives_lambdas_error_and_the_next_request_succeeds,
    failures::a_killed_instance_is_replaced,
    fanning::a_fan_out_that_outgrows_its_vm_spills_to_clones,
    deploying::a_failed_deploy_leaves_the_earlier_one_serving,
    deploying::a_redeploy_drops_no_request_and_a_delete_frees_all,
    overcommit::tmp_has_an_allowance_beside_the_functions_memory,
    guests::a_frozen_garbling_or_flooding_guest_costs_only_its_request,
    guests::a_fork_bomb_is_contained,
    storage::a_full_disk_refuses_changes_and_serves_on,
    lifecycle::sigterm_drains_and_leaves_nothing_and_functions_survive,
    lifecycle::the_next_start_clears_up_after_sigkill,
];

/// These are for every backend too, but slow in a VM.
const LONG: &[Scenario] = scenarios![
    invoking::a_numpy_zip_answers_both_clients_from_four_instances,
    runtimes::node_never_repeats_itself,
    apart::an_untrusted_step_finds_nothing_of_an_earlier_one,
    tasks::a_workflow_follows_its_functions_and_survives_a_restart,
    triggers::a_mapping_deletes_only_what_its_function_took,
    triggers::ticks_and_outcomes_arrive_once_through_crashes,
    triggers::a_buckets_notifications_arrive_by_queue_and_by_webhook,
    triggers::opentofu_deploys_the_order_service_which_loses_no_order,
    standard::only_a_task_in_flight_repeats_through_restarts_and_lost_instances,
    standard::a_function_answers_for_a_task_and_timers_fire_after_an_outage,
    states_clients::boto3_drives_standard_workflows_and_their_integrations,
    guest::newer_runtimes_are_what_they_say_and_are_rewound,
    runtimes::node_follows_lambdas_conventions,
    apart::runtimes_mix_and_keep_their_own_networks_through_a_wake,
    running::thread_lanes_share_a_process_and_a_payload_and_nothing_else,
    running::a_held_payload_outlasts_a_time_out_and_a_crash_of_its_lanes,
    generated::generated_machines_give_the_same_results_on_both_kinds_of_lane,
    choosing::a_step_that_keeps_its_sandbox_finds_nothing_of_the_lanes,
    examples::the_health_record_reaches_its_last_step_masked,
    crashes::a_crash_at_any_point_loses_and_leaves_nothing_and_spares_a_neighbour,
    soak::a_soak_gives_right_answers_or_errors_and_leaks_nothing,
    overcommit::all_grow_to_their_limits_under_a_cap_and_none_is_lost,
    runtimes::custom_runtimes_are_rewound,
    java::java_is_rewound_and_never_repeats_itself,
    java::javas_init_is_shared_only_up_to_a_value_that_it_keeps,
    java::snap_start_runs_cracs_hooks_and_reseeds_java,
    java::java_and_python_share_a_standard_workflows_vm,
    java::what_java_leaves_for_later_arrives_once,
    java::javas_jdbc_gives_each_request_its_own_session,
    java::the_aws_sdk_for_java_shares_no_connection_and_no_call_id,
    examples::the_trade_audit_checks_fifty_rules,
    examples::the_image_pipeline_passes_megabytes,
    calls::a_boto3_client_from_init_follows_a_rotation_and_fans_out,
    preconnect::a_request_finds_the_warm_ups_connection_open_and_its_own,
    runtimes::no_optimisation_is_under_way_at_nodes_checkpoint,
    values::a_workflows_tasks_and_clones_differ_at_every_level,
    background::an_instance_is_frozen_between_requests,
    effects::secrets_and_warm_ups_are_not_repeated_for_each_request,
    effects::keys_in_variables_follow_a_rotation,
    effects::snap_start_shares_all_of_init_and_runs_its_hooks,
    rehearsal::a_first_call_finds_its_libraries_ready_and_no_server_sees_why,
    rehearsal::a_rehearsal_takes_none_of_the_functions_memory,
    rehearsal::a_connection_of_inits_waits_for_the_rehearsal,
    showing::deploy_list_and_ps_name_the_line_even_after_a_restart,
    web::a_stream_arrives_as_it_is_written,
    sources::code_comes_from_s3_and_registries_within_the_operators_rules,
    benchmarks::the_quick_suite_writes_a_report_that_compares,
    benchmarks::a_users_function_is_measured_under_every_mode,
];

const VM_BACKENDS: &[Scenario] = scenarios![
    idle::an_instance_shrinks_and_carries_on_through_five_wakes,
    idle::a_woken_instance_still_rewinds_and_has_the_time,
    idle::what_a_guest_touches_does_not_stay_in_shared_files,
    idle::a_request_calls_off_a_deduplication,
    idle::freed_memory_stays_out_of_snapshots,
    ahead::forks_share_a_cache_and_nothing_after_it,
    ahead::a_pool_follows_demand,
    memory::a_tenants_functions_share_pages_and_outlive_each_other,
    started_runtime::only_a_tenants_own_functions_share_a_start_and_none_can_tell,
    started_runtime::a_functions_own_keys_win_over_its_roles,
    started_runtime::a_library_in_the_package_is_found_by_its_name,
    started_runtime::a_file_that_init_read_is_stored_only_in_the_code_image,
    memory::damage_in_memory_costs_a_clone_or_a_rebuild,
    overcommit::a_request_that_grows_has_idle_state_deduplicated,
    lifecycle::a_damaged_snapshot_is_rebuilt,
    observing::metrics_and_the_live_view_follow_a_load,
    installing::the_debian_package_serves_and_tells_systemd,
];

/// Each of these boots bases of its own.
const LONG_VM_BACKENDS: &[Scenario] = scenarios![
    benchmarks::each_start_is_timed_by_phase,
    balanced::a_second_host_fetches_what_it_lacks_and_outlives_the_first,
    takeover::a_lost_hosts_events_and_executions_run_on_another,
    idle::ram_past_the_memory_hole_survives_a_wake,
    guests::a_kernel_panic_is_reported_and_another_kernel_gets_new_snapshots,
    installing::setup_takes_only_assets_that_pass_a_boot,
];

const FIRECRACKER_ONLY: &[Scenario] = scenarios![
    lifecycle::each_vmm_has_its_own_user_root_and_cgroup,
    lifecycle::a_start_takes_a_spare_vmm_or_does_without,
    lifecycle::a_busy_guests_clock_follows_the_hosts,
    idle::every_wake_has_a_new_generation_id,
];

/// A routine run must end within half an hour from a clean clone, so it leaves these out. Each
/// repeats what a shorter scenario or another backend shows, with more faults or more clients.
const NOT_ROUTINE: &[&str] = &[
    "process::a_change_moves_as_few_bytes_among_many_functions",
    "process::a_connection_that_cannot_be_opened_ahead_fails_no_request",
    "process::a_crash_at_any_point_loses_and_leaves_nothing_and_spares_a_neighbour",
    "process::a_crash_at_each_journal_write_repeats_no_journalled_task",
    "process::a_soak_gives_right_answers_or_errors_and_leaks_nothing",
    "process::a_users_function_is_measured_under_every_mode",
    "process::boto3_drives_standard_workflows_and_their_integrations",
    "process::each_tick_fires_once_among_hosts_that_are_killed",
    "process::generated_machines_give_the_same_results_on_both_kinds_of_lane",
    "process::racing_writers_and_a_collector_lose_nothing",
    "process::reserved_concurrency_and_quotas_hold_for_all_hosts_together",
    "process::the_aws_cli_drives_versions_workers_and_redrives",
    "process::the_lambda_and_step_functions_workloads_reach_their_stub",
    "process::the_quick_suite_writes_a_report_that_compares",
    "process::three_hosts_survive_faults_with_nothing_lost_and_no_wrong_answer",
    "qemu::a_client_from_init_works_across_rewinds_clones_and_wakes",
    "qemu::a_client_that_hangs_up_leaves_the_instance_well",
    "qemu::a_fan_out_that_outgrows_its_vm_spills_to_clones",
    "qemu::a_fork_bomb_is_contained",
    "qemu::a_frozen_garbling_or_flooding_guest_costs_only_its_request",
    "qemu::a_full_disk_refuses_changes_and_serves_on",
    "qemu::an_old_checkpoint_is_made_afresh",
    "qemu::bad_requests_get_lambdas_errors",
    "qemu::logs_are_kept_followed_and_safe_to_show",
    "qemu::python_never_repeats_itself",
    "qemu::repeated_waste_gets_advice",
];

const SLOW_SECONDS: u64 = 10;

/// Running daemons that no scenario is using.
static DAEMONS: Mutex<Vec<Daemon>> = Mutex::new(Vec::new());

fn main() -> ExitCode {
    fcfaas_tls::install();
    let mut arguments = Arguments::from_args();
    // The lab's two processors are emulated, and one scenario keeps them busy.
    let lanes = if host::is_lab() { 1 } else { 2 };
    arguments.test_threads.get_or_insert(lanes);
    let mut trials = Vec::new();
    if host::is_root() {
        trials.extend(trials_of(
            Backend::Process,
            &[ONE_BACKEND, EVERY_BACKEND, LONG],
        ));
    } else {
        trials.push(skipped("process", "its sandboxes need root"));
        trials.extend(trials_of(Backend::Qemu, &[ONE_BACKEND]));
    }
    trials.extend(trials_of(Backend::Qemu, &[EVERY_BACKEND, VM_BACKENDS]));
    let is_routine = arguments.filter.is_none() && std::env::var_os("FCFAAS_THOROUGH").is_none();
    if is_routine {
        trials.retain(|trial| !NOT_ROUTINE.contains(&trial.name()));
        let count = LONG.len() + LONG_VM_BACKENDS.len() + NOT_ROUTINE.len();
        eprintln!("SKIPPED: {count} long scenarios; FCFAAS_THOROUGH=1 runs them");
    } else {
        trials.extend(trials_of(Backend::Qemu, &[LONG_VM_BACKENDS, LONG]));
    }
    let firecracker = trials_of(
        Backend::Firecracker,
        &[
            EVERY_BACKEND,
            VM_BACKENDS,
            FIRECRACKER_ONLY,
            LONG_VM_BACKENDS,
            LONG,
        ],
    );
    if !host::has_firecracker() {
        trials.push(without_firecracker());
    } else if host::can_run_firecracker() {
        trials.extend(firecracker);
    } else {
        // First, as it is the longest by far.
        trials.splice(..0, lab::trial(&arguments, &firecracker, is_routine));
    }
    let conclusion = libtest_mimic::run(&arguments, trials);
    DAEMONS.lock().unwrap().clear();
    cluster::seaweed::stop();
    conclusion.exit_code()
}

fn trials_of(backend: Backend, lists: &[&'static [Scenario]]) -> Vec<Trial> {
    let trial = |&(name, scenario): &Scenario| {
        Trial::test(format!("{}::{name}", backend.name()), move || {
            // A scenario that fails drops its daemon, so the next has a sound one.
            let reusable = DAEMONS.lock().unwrap().pop();
            let reusable = reusable.filter(|daemon| daemon.backend == backend);
            let mut daemon = reusable.unwrap_or_else(|| Daemon::start(backend));
            let began = std::time::Instant::now();
            scenario(&mut daemon);
            // What to trim when the routine run grows too long.
            if let took @ SLOW_SECONDS.. = began.elapsed().as_secs() {
                eprintln!("slow: {}::{name} took {took} s", backend.name());
            }
            DAEMONS.lock().unwrap().push(daemon);
            Ok(())
        })
    };
    lists.iter().copied().flatten().map(trial).collect()
}

fn without_firecracker() -> Trial {
    let why = "`firecracker` and `jailer` are not on PATH";
    if std::env::var("FCFAAS_REQUIRE_FIRECRACKER").is_ok_and(|value| value == "1") {
        return Trial::test("firecracker::all", move || Err(why.into()));
    }
    skipped("firecracker", why)
}

fn skipped(backend: &str, why: &str) -> Trial {
    eprintln!("SKIPPED: the conformance suite on {backend}: {why}");
    Trial::test(format!("{backend}::all"), || {
        Err("it cannot run here".into())
    })
    .with_ignored_flag(true)
}
