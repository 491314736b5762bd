//! Queues, reuse, and what idleness does to instances.

use std::collections::HashSet;
use std::time::Duration;

use fcfaas_control::executions::{Selection, StartRequest, Status};
use fcfaas_engine::instance_table::InstanceState::{Deduplicated, Pooled, Warm};
use fcfaas_model::ErrorKind;
use fcfaas_model::error::Throttled;
use fcfaas_model::start::Start;
use futures_util::future::join_all;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::host::{Host, IDLE, KEEP_DEDUPLICATED, count, name, seconds};

#[tokio::test(start_paused = true)]
async fn requests_past_the_limit_queue_and_then_are_refused() {
    let host = Host::start().await;
    host.deploy("f", json!({})).await;
    let began = Instant::now();
    let outcomes = join_all((0..7).map(|_| host.try_invoke("f", json!({"sleep": 10})))).await;
    let (served, refused): (Vec<_>, Vec<_>) = outcomes.into_iter().partition(Result::is_ok);
    let instances: HashSet<_> = served
        .iter()
        .flatten()
        .map(|it| &it.origin.instance)
        .collect();
    assert_eq!((served.len(), instances.len()), (6, 4));
    let kinds = Vec::from_iter(refused.into_iter().map(|it| it.unwrap_err().kind));
    assert_eq!(kinds, [ErrorKind::Throttled(Throttled::QueueFull)]);
    assert_eq!(began.elapsed().as_secs(), 20);
}

#[tokio::test(start_paused = true)]
async fn reserved_concurrency_refuses_at_once_and_is_given_back() {
    let host = Host::start().await;
    host.deploy("f", json!({})).await;
    let name = name("f");
    let reserve = host
        .control
        .deployer
        .change(&name, |it| Ok(it.reserved_concurrency.replace(1)));
    reserve.await.unwrap();
    let (first, second) = tokio::join!(biased; host.try_invoke("f", json!({"sleep": 5})), host.try_invoke("f", json!({})));
    first.unwrap();
    assert_eq!(
        second.unwrap_err().kind,
        ErrorKind::Throttled(Throttled::AtReservedConcurrency)
    );
    assert_eq!(host.invoke("f").await.origin.start, Start::Warm);
}

#[tokio::test(start_paused = true)]
async fn idleness_alone_deduplicates_and_then_drops() {
    let host = Host::start().await;
    host.deploy("f", json!({"isolation": "none"})).await;
    host.invoke("f").await;
    sleep(IDLE / 2).await;
    assert_eq!(host.states("f").await, [Warm]);
    sleep(IDLE).await;
    assert_eq!(
        (host.states("f").await, host.guests()),
        (vec![Deduplicated], 0)
    );

    let woken = host.invoke("f").await;
    assert_eq!((woken.origin.start, count(&woken)), (Start::Wake, 2));
    sleep(2 * IDLE + KEEP_DEDUPLICATED).await;
    assert_eq!((host.states("f").await, host.reserved_bytes()), (vec![], 0));
    let pools = host.control.registry.pools();
    assert!(
        pools[0]
            .deployment
            .snapshot()
            .is_none_or(|it| !it.is_merged())
    );
    assert_eq!(count(&host.invoke("f").await), 1);
}

#[tokio::test(start_paused = true)]
async fn a_minimum_is_kept_warm_through_idleness_and_crashes() {
    let host = Host::start().await;
    let refused = host
        .try_deploy("f", json!({"min_warm": 5}))
        .await
        .unwrap_err();
    assert!(refused.to_string().contains("max_instances"), "{refused}");
    host.deploy("f", json!({"min_warm": 1})).await;
    sleep(3 * IDLE).await;
    assert_eq!(host.states("f").await, [Warm]);
    let lost = host.try_invoke("f", json!({"crash": true})).await;
    assert_eq!(lost.unwrap_err().kind, ErrorKind::Lost);
    seconds(3).await;
    assert_eq!(host.invoke("f").await.origin.start, Start::Warm);
}

#[tokio::test(start_paused = true)]
async fn a_function_that_uses_up_instances_gets_pooled_ones_until_it_goes_quiet() {
    let host = Host::start_with(|it| it.policy.max_pooled = 1).await;
    host.deploy("f", json!({"isolation": "vm"})).await;
    host.invoke("f").await;
    for _ in 0..3 {
        seconds(2).await;
        assert_eq!(host.states("f").await, [Pooled]);
        assert_eq!(host.invoke("f").await.origin.start, Start::Pooled);
    }
    sleep(Duration::from_secs(300)).await;
    assert_eq!(host.guests(), 0);
}

#[tokio::test(start_paused = true)]
async fn executions_wait_their_turn_and_are_kept_within_limits() {
    let host = Host::start_with(|it| it.executions.max_running = 1).await;
    host.deploy("f", json!({})).await;
    let (workflow, executions) = (
        host.deploy_workflow("w", "f").await,
        &host.control.executions,
    );
    let accept = |name: &str| {
        let input = json!({"sleep": 10, "ballast": "x".repeat(600_000)}).to_string();
        executions.accept(
            workflow.clone().into(),
            StartRequest {
                name: name.to_owned(),
                input,
                ..StartRequest::default()
            },
        )
    };
    let listed = async || {
        let every = Selection {
            count: usize::MAX,
            ..Selection::default()
        };
        let all = executions.list(&workflow, every).await.unwrap().into_iter();
        Vec::from_iter(all.map(|(_, it)| (it.id.0, it.status)))
    };
    accept("first").await.unwrap();
    accept("second").await.unwrap();
    let refused = accept("third").await.unwrap_err();
    assert_eq!(
        refused.kind,
        ErrorKind::Throttled(Throttled::TooManyExecutions)
    );
    seconds(15).await;
    assert_eq!(
        listed().await,
        [
            ("second".into(), Status::Running),
            ("first".into(), Status::Succeeded)
        ]
    );
    seconds(15).await;
    assert_eq!(listed().await, [("second".into(), Status::Succeeded)]);
    assert_eq!(
        accept("second").await.unwrap_err().kind,
        ErrorKind::NameInUse
    );
}
