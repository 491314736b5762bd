//! One owner's load, and what it leaves to others.

use std::sync::Arc;
use std::time::Duration;

use fcfaas_engine::request::Request;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::host::{Host, request, seconds, target};

/// Never returns. `clients` callers each send `event` again as soon as they have an outcome.
async fn keep_busy(host: &Host, function: &str, clients: usize, event: Value) {
    let client = async |_| loop {
        let _outcome = host.try_invoke(function, event.clone()).await;
    };
    join_all((0..clients).map(client)).await;
}

async fn beside<T>(load: impl Future, work: impl Future<Output = T>) -> T {
    tokio::select! { outcome = work => outcome, _ = load => panic!("the load ended") }
}

/// The longest of a series of calls, over `time` seconds.
async fn slowest_call(host: &Host, function: &str, time: u64) -> Duration {
    let mut slowest = Duration::ZERO;
    for _ in 0..time {
        seconds(1).await;
        let began = Instant::now();
        host.invoke(function).await;
        slowest = slowest.max(began.elapsed());
    }
    slowest
}

#[tokio::test(start_paused = true)]
async fn tenants_get_equal_shares_and_divide_them_among_their_functions() {
    let (host, all) = (Host::with_budget(1280).await, ["f+ann", "f+bob", "g+bob"]);
    for function in all {
        host.deploy(function, json!({})).await;
    }
    let load = join_all(all.into_iter().zip(0..).map(async |(function, delay)| {
        seconds(3 * delay).await;
        keep_busy(&host, function, 80, json!({"sleep": 1})).await;
    }));
    let running = async {
        seconds(15).await;
        all.map(|it| host.running(it))
    };
    let [ann, f, g] = beside(load, running).await;
    assert!(
        ann > 20 && ann.abs_diff(f + g) <= 4 && f.abs_diff(g) <= 3,
        "{ann} {f} {g}"
    );
}

#[tokio::test(start_paused = true)]
async fn a_warm_call_does_not_queue_behind_a_large_waiter() {
    let host = Host::with_budget(1536).await;
    host.deploy("large", json!({"memory_mb": 1024})).await;
    host.deploy("quiet", json!({})).await;
    host.invoke("quiet").await;
    let load = keep_busy(&host, "large", 3, json!({"grow": 1000, "sleep": 30}));
    assert!(beside(load, slowest_call(&host, "quiet", 25)).await < Duration::from_millis(40));
}

#[tokio::test(start_paused = true)]
async fn a_large_request_gets_in_among_many_small_ones() {
    let host = Host::with_budget(2048).await;
    host.deploy("large", json!({"memory_mb": 1024, "isolation": "vm"}))
        .await;
    host.deploy("small", json!({})).await;
    let large = async || {
        host.try_invoke("large", json!({"grow": 1000}))
            .await
            .unwrap()
    };
    large().await;
    let in_turn = async {
        for _ in 0..2 {
            seconds(3).await;
            large().await;
        }
    };
    beside(keep_busy(&host, "small", 100, json!({"sleep": 1})), in_turn).await;
}

#[tokio::test(start_paused = true)]
async fn calls_go_before_events_which_still_progress() {
    let host = Host::with_budget(1024).await;
    for function in ["worker", "other"] {
        host.deploy(function, json!({})).await;
    }
    for _ in 0..100 {
        host.try_send("worker", json!({"sleep": 5})).await.unwrap();
    }
    for function in ["worker", "other"] {
        assert!(slowest_call(&host, function, 3).await < Duration::from_millis(500));
    }
    let left = || host.control.events.keys(&crate::host::name("worker")).len();
    let before = left();
    beside(
        keep_busy(&host, "worker", 100, json!({"sleep": 1})),
        seconds(20),
    )
    .await;
    assert!(left() + 4 <= before && left() > 0, "{} of {before}", left());
}

#[tokio::test(start_paused = true)]
async fn reserved_concurrency_keeps_its_memory_from_a_busy_neighbour() {
    let host = Host::with_budget(2048).await;
    host.deploy("hog", json!({})).await;
    host.deploy("reserved", json!({})).await;
    let name = crate::host::name("reserved");
    let reserve = host
        .control
        .deployer
        .change(&name, |it| Ok(it.reserved_concurrency.replace(20)));
    reserve.await.unwrap();
    let calls = async {
        seconds(5).await;
        join_all((0..20).map(|_| host.try_invoke("reserved", json!({"sleep": 15})))).await
    };
    let outcomes = beside(keep_busy(&host, "hog", 200, json!({"sleep": 29})), calls).await;
    assert_eq!(outcomes.iter().flatten().count(), 20);
}

#[tokio::test(start_paused = true)]
async fn a_request_does_not_begin_while_its_sender_has_too_much_to_read() {
    let (host, began) = (Host::start().await, Instant::now());
    host.deploy("f", json!({})).await;
    let opening_after = async |wait: u64| {
        let opens = Instant::now() + Duration::from_secs(wait);
        let request = Request {
            gate: Some(Arc::new(move || Instant::now() >= opens)),
            ..request(&json!({}))
        };
        host.control.invoker.invoke(&target("f"), request).await
    };
    opening_after(4).await.unwrap();
    assert_eq!(began.elapsed().as_secs(), 4);
    assert!(opening_after(60).await.unwrap_err().is_lack_of_memory());
}
