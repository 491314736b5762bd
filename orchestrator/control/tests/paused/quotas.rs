//! Tenants' quotas, and their usage.

use fcfaas_control::quotas::Quota;
use fcfaas_engine::usage::Usage;
use fcfaas_model::catalog::FunctionRecord;
use fcfaas_model::error::Throttled;
use fcfaas_model::{ErrorKind, Result};
use futures_util::future::join_all;
use serde_json::json;

use crate::host::{Host, name, seconds};

async fn host_with(quota: Quota) -> Host {
    Host::start_with(|it| {
        it.quotas.insert("*".to_owned(), quota);
        (it.pools.max_instances, it.event_backlog_bytes) = (100, 1 << 30);
    })
    .await
}

/// How many of `count` requests at once succeed, and the cause of the others' refusal.
async fn burst(host: &Host, function: &str, count: usize) -> (usize, Option<ErrorKind>) {
    let outcomes =
        join_all((0..count).map(|_| host.try_invoke(function, json!({"sleep": 1})))).await;
    let served = outcomes.iter().flatten().count();
    (
        served,
        outcomes.into_iter().find_map(Result::err).map(|it| it.kind),
    )
}

fn throttled(cause: Throttled) -> Option<ErrorKind> {
    Some(ErrorKind::Throttled(cause))
}

#[tokio::test(start_paused = true)]
async fn reserved_concurrency_comes_out_of_the_tenants_quota() {
    let host = host_with(Quota {
        concurrency: Some(10),
        ..Quota::default()
    })
    .await;
    for function in ["f+ann", "g+ann", "f"] {
        host.deploy(function, json!({})).await;
    }
    assert_eq!(
        burst(&host, "f+ann", 12).await,
        (10, throttled(Throttled::AtConcurrencyQuota))
    );
    assert_eq!(burst(&host, "f", 12).await, (12, None));

    let reserve = async |count| {
        let (deployer, name) = (&host.control.deployer, name("g+ann"));
        deployer
            .change(&name, |it| Ok(it.reserved_concurrency.replace(count)))
            .await
            .map(drop)
    };
    assert_eq!(reserve(10).await.unwrap_err().kind, ErrorKind::Rejected);
    reserve(6).await.unwrap();
    let (open, reserved) = tokio::join!(burst(&host, "f+ann", 12), burst(&host, "g+ann", 6));
    assert_eq!((open.0, reserved.0), (4, 6));
}

#[tokio::test(start_paused = true)]
async fn memory_settings_count_against_the_quota_and_events_wait_for_it() {
    let host = host_with(Quota {
        memory_mib: Some(1024),
        ..Quota::default()
    })
    .await;
    let too_large = host.try_deploy("f+ann", json!({"memory_mb": 2048})).await;
    assert!(
        too_large
            .unwrap_err()
            .to_string()
            .contains("whole quota is 1024 MB")
    );
    host.deploy("f+ann", json!({"memory_mb": 256})).await;
    assert_eq!(
        burst(&host, "f+ann", 5).await,
        (4, throttled(Throttled::AtMemoryQuota))
    );

    for _ in 0..9 {
        host.try_send("f+ann", json!({"sleep": 5})).await.unwrap();
    }
    seconds(2).await;
    assert_eq!(
        (host.running("f+ann"), burst(&host, "f+ann", 1).await.0),
        (3, 1)
    );
}

#[tokio::test(start_paused = true)]
async fn deploys_and_stored_bytes_are_limited() {
    let quota = Quota {
        stored_mib: Some(1),
        deploys_per_minute: Some(2),
        ..Quota::default()
    };
    let host = host_with(quota).await;
    host.deploy("f+ann", json!({})).await;
    host.deploy("f+ann", json!({})).await;
    let third = host.try_deploy("g+ann", json!({})).await;
    assert_eq!(
        third.err().map(|it| it.kind),
        throttled(Throttled::AtDeployQuota)
    );

    let send = async |bytes| {
        host.try_send("f+ann", json!({"sleep": 25, "x": "x".repeat(bytes)}))
            .await
    };
    seconds(60).await;
    let stored = || host.control.quotas.standing("ann").stored_bytes;
    let code_bytes = stored();
    assert!(
        code_bytes
            > host.control.registry.pools()[0]
                .deployment
                .snapshot_bytes()
                .1
    );
    send((1 << 20) - 4096 - 20 - usize::try_from(code_bytes).unwrap())
        .await
        .unwrap();
    assert_eq!(
        send(0).await.err().map(|it| it.kind),
        throttled(Throttled::AtStorageQuota)
    );
    assert_eq!(stored(), (1 << 20) - 1);
    // Equal code takes no more room, but its snapshot does.
    host.deploy("g+ann", json!({})).await;
    let full = host.try_deploy("h+ann", json!({})).await;
    assert_eq!(full.unwrap_err().kind, ErrorKind::StorageFull);
    host.control.deployer.delete(&name("g+ann")).await.unwrap();
    seconds(1).await;

    assert_eq!(
        host.control
            .events
            .treat(
                &name("f+ann"),
                fcfaas_control::events::Treatment::DiscardAll
            )
            .await
            .unwrap(),
        1
    );
    assert_eq!(stored(), code_bytes);
    host.control.deployer.delete(&name("f+ann")).await.unwrap();
    seconds(30).await;
    assert_eq!(stored(), 0);
}

#[tokio::test(start_paused = true)]
async fn usage_outlives_a_redeploy_a_client_and_the_function() {
    let host = Host::start().await;
    host.deploy("f+ann", json!({"memory_mb": 512})).await;
    host.try_invoke("f+ann", json!({"sleep": 4})).await.unwrap();
    host.deploy("f+ann", json!({"memory_mb": 1024})).await;
    tokio::select! {
        _ = host.try_invoke("f+ann", json!({"sleep": 3})) => panic!("it did not sleep"),
        () = seconds(1) => seconds(3).await,
    }
    host.control.deployer.delete(&name("f+ann")).await.unwrap();
    let usage: Usage = host.control.scheduler.usage.of(|_| true)["ann"].functions["f"];
    assert_eq!((usage.requests, usage.gb_seconds().round()), (2, 5.0));
}

#[tokio::test(start_paused = true)]
async fn work_after_an_answer_counts_as_running_and_as_usage() {
    let host = host_with(Quota {
        concurrency: Some(2),
        ..Quota::default()
    })
    .await;
    host.deploy("f+ann", json!({"memory_mb": 1024})).await;
    for _ in 0..2 {
        let answered = host.try_invoke("f+ann", json!({"linger": 20})).await;
        answered.unwrap();
        seconds(3).await;
    }
    assert_eq!(
        burst(&host, "f+ann", 1).await,
        (0, throttled(Throttled::AtConcurrencyQuota))
    );
    seconds(20).await;
    let usage: Usage = host.control.scheduler.usage.of(|_| true)["ann"].functions["f"];
    assert_eq!((usage.requests, usage.gb_seconds().round()), (2, 40.0));
    assert_eq!(burst(&host, "f+ann", 2).await, (2, None));
}

#[tokio::test(start_paused = true)]
async fn moving_a_reservation_does_not_get_round_the_quota() {
    let host = host_with(Quota {
        concurrency: Some(10),
        ..Quota::default()
    })
    .await;
    let reserve = async |function, count| {
        let (deployer, name) = (&host.control.deployer, name(function));
        let set =
            |it: &mut FunctionRecord| Ok(std::mem::replace(&mut it.reserved_concurrency, count));
        deployer.change(&name, set).await.unwrap();
    };
    host.deploy("f+ann", json!({})).await;
    host.deploy("g+ann", json!({})).await;
    reserve("f+ann", Some(9)).await;
    let long = join_all((0..9).map(|_| host.try_invoke("f+ann", json!({"sleep": 20}))));
    let moved = async {
        seconds(5).await;
        reserve("f+ann", None).await;
        reserve("g+ann", Some(9)).await;
        burst(&host, "g+ann", 9).await.0
    };
    assert_eq!(tokio::join!(long, moved).1, 1);
}

#[tokio::test(start_paused = true)]
async fn a_small_quota_still_leaves_room_for_clients_and_for_other_functions() {
    let host = host_with(Quota {
        concurrency: Some(3),
        ..Quota::default()
    })
    .await;
    host.deploy("f+ann", json!({})).await;
    let (deployer, function) = (&host.control.deployer, name("f+ann"));
    let reserved = deployer.change(&function, |it| Ok(it.reserved_concurrency.replace(3)));
    assert_eq!(
        reserved.await.err().map(|it| it.kind),
        Some(ErrorKind::Rejected)
    );
    for _ in 0..5 {
        host.try_send("f+ann", json!({"sleep": 5})).await.unwrap();
    }
    seconds(2).await;
    assert_eq!(burst(&host, "f+ann", 1).await, (1, None));
}
