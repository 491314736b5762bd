//! Tests of a host that is short of memory.

use std::collections::HashSet;

use fcfaas_engine::instance_table::InstanceState::Deduplicated;
use fcfaas_model::ErrorKind;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::Instant;

use crate::host::{Host, MEMORY_WAIT, count, seconds};

/// Room for one function of 128 MB that has grown, and for nothing beside it.
async fn small_host() -> Host {
    Host::with_budget(128).await
}

#[tokio::test(start_paused = true)]
async fn a_full_budget_deduplicates_then_queues_then_refuses() {
    let host = small_host().await;
    host.deploy("stateful", json!({"isolation": "none"})).await;
    host.deploy("other", json!({})).await;
    host.try_invoke("stateful", json!({"grow": 30}))
        .await
        .unwrap();
    host.try_invoke("other", json!({"grow": 100}))
        .await
        .unwrap();
    assert_eq!(host.states("stateful").await, [Deduplicated]);

    let beside_one_that_sleeps = async |grow: u64, sleep: u64| {
        let other = async {
            seconds(2).await;
            let began = Instant::now();
            (host.try_invoke("other", json!({})).await, began.elapsed())
        };
        let event = json!({"grow": grow, "sleep": sleep});
        let (slept, other) = tokio::join!(host.try_invoke("stateful", event), other);
        (count(&slept.unwrap()), other)
    };
    let (requests, (queued, waited)) = beside_one_that_sleeps(100, 5).await;
    assert_eq!(
        (requests, count(&queued.unwrap()), waited.as_secs()),
        (2, 1, 3)
    );
    host.control
        .registry
        .pools()
        .iter()
        .for_each(|it| it.end_idle_instances());
    seconds(1).await;
    let (requests, (refused, waited)) = beside_one_that_sleeps(104, 20).await;
    assert!(refused.unwrap_err().is_lack_of_memory());
    assert_eq!((requests, waited.as_secs()), (1, MEMORY_WAIT.as_secs()));
}

#[tokio::test(start_paused = true)]
async fn all_grow_to_their_limits_at_once_and_none_is_lost() {
    const BUDGET_MIB: u64 = 1024;
    let host = Host::with_budget(BUDGET_MIB).await;
    // The waits for memory are far longer than this time-out, with the host's grace.
    host.deploy("f", json!({"timeout_seconds": 10, "isolation": "vm"}))
        .await;
    // Starts are paced, so each waits until all have begun.
    let (began, event) = (Instant::now(), json!({"wait": 1, "grow": 600, "sleep": 4}));
    let outcomes = join_all((0..12).map(|_| host.try_invoke("f", event.clone()))).await;
    assert_eq!(outcomes.iter().flatten().count(), 12, "{outcomes:?}");
    assert!(began.elapsed().as_secs() > 45 && host.peak_bytes() <= BUDGET_MIB << 20);
}

#[tokio::test(start_paused = true)]
async fn a_request_that_outgrows_the_whole_budget_is_told_so() {
    let host = Host::with_budget(256).await;
    host.deploy("f", json!({})).await;
    let error = host
        .try_invoke("f", json!({"grow": 600}))
        .await
        .unwrap_err();
    assert!(
        error.to_string().contains("raise memory_budget_mib"),
        "{error}"
    );
    assert!(host.peak_bytes() < 272 << 20);
    host.invoke("f").await;
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_stays_large_is_replaced_only_if_it_leaves_no_room_for_a_callee() {
    for (budget_mib, is_kept) in [(1024, false), (8192, true)] {
        let host = Host::with_budget(budget_mib).await;
        host.deploy("f", json!({})).await;
        let first = host.try_invoke("f", json!({"grow": 620, "sleep": 1})).await;
        let second = host.invoke("f").await;
        assert_eq!(
            first.unwrap().origin.instance == second.origin.instance,
            is_kept
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_burst_takes_the_instances_that_come_free() {
    let host = Host::with_budget(1024).await;
    host.deploy("f", json!({})).await;
    let outcomes = join_all((0..100).map(|_| host.try_invoke("f", json!({"sleep": 5})))).await;
    let instances = outcomes.into_iter().map(|it| it.unwrap().origin.instance);
    assert!((30..40).contains(&instances.collect::<HashSet<_>>().len()));
}

#[tokio::test(start_paused = true)]
async fn a_burst_of_short_requests_starts_only_two_clones_for_each_processor() {
    let host = Host::with_budget(1 << 20).await;
    host.deploy("f", json!({})).await;
    let at_once = 2 * fcfaas_vmm::host::cpu::count() as usize;
    let burst = (0..3 * at_once).map(|_| host.try_invoke("f", json!({"grow": 10})));
    let instances = (join_all(burst).await.into_iter()).map(|it| it.unwrap().origin.instance);
    assert!(instances.collect::<HashSet<_>>().len() <= at_once);
}

#[tokio::test(start_paused = true)]
async fn a_function_larger_than_the_budget_is_rejected_at_once() {
    let (host, began) = (small_host().await, Instant::now());
    let error = host
        .try_deploy("huge", json!({"memory_mb": 4096}))
        .await
        .unwrap_err();
    assert_eq!(
        (&error.kind, began.elapsed().as_secs()),
        (&ErrorKind::Rejected, 0)
    );
    assert!(
        error.to_string().contains("raise memory_budget_mib"),
        "{error}"
    );
}

#[tokio::test(start_paused = true)]
async fn many_functions_take_turns_within_the_budget_and_leave_nothing() {
    const BUDGET: u64 = 1 << 30;
    let host = Host::start_with(|it| it.policy.budget = BUDGET).await;
    let names = Vec::from_iter((0..40).map(|it| format!("f{it}")));
    for name in &names {
        host.deploy(name, json!({})).await;
    }
    let calls = join_all(
        names
            .iter()
            .map(|it| host.try_invoke(it, json!({"sleep": 1}))),
    );
    let watch = async {
        loop {
            assert!(host.reserved_bytes() <= BUDGET);
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    let outcomes = tokio::select! { outcomes = calls => outcomes, never = watch => never };
    assert_eq!(outcomes.iter().flatten().count(), names.len());
    host.shut_down().await;
    seconds(1).await;
    assert_eq!((host.guests(), host.reserved_bytes()), (0, 0));
}
