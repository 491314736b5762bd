//! Deploys, renewals and deletions, of functions and of workflows.

use std::time::Duration;

use fcfaas_control::executions::StartRequest;
use fcfaas_engine::workflow::{Ending, Run};
use fcfaas_model::ErrorKind;
use fcfaas_model::start::Start;
use fcfaas_store::Table;
use serde_json::json;

use crate::host::{Host, count, name, request, seconds, target};

async fn execute(host: &Host, workflow: &str) -> Ending {
    let run = Run {
        name: "run".to_owned(),
        input: "{}".into(),
        ..Run::default()
    };
    let entry = host.control.registry.workflow(&name(workflow)).unwrap();
    host.control
        .executions
        .run(&entry, run)
        .await
        .unwrap()
        .ending
        .unwrap()
}

#[tokio::test(start_paused = true)]
async fn two_first_deploys_of_one_name_share_one_log() {
    let host = Host::start().await;
    let deploy = |seconds: &str| host.deploy("f", json!({"env": {"INIT_SECONDS": seconds}}));
    tokio::join!(deploy("1"), deploy("5"));
    host.invoke("f").await;
    let log = host.log("f");
    for line in ["init for 1 s", "init for 5 s", "request 1"] {
        assert!(log.contains(&line.to_owned()), "{line} is not in {log:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failed_deploy_leaves_the_earlier_version_and_its_state() {
    let host = Host::start().await;
    host.deploy("f", json!({"isolation": "none"})).await;
    host.invoke("f").await;
    let failed = host
        .try_deploy("f", json!({"env": {"INIT_FAILS": "1"}}))
        .await;
    assert!(matches!(failed.unwrap_err().kind, ErrorKind::InitFailed(_)));
    assert_eq!(count(&host.invoke("f").await), 2);
}

#[tokio::test(start_paused = true)]
async fn a_request_outlives_a_redeploy_and_a_delete_and_then_nothing_is_left() {
    let host = Host::start().await;
    host.deploy("f", json!({})).await;
    let changes = async {
        seconds(1).await;
        host.deploy("f", json!({"memory_mb": 256})).await;
        host.invoke("f").await;
        host.control.deployer.delete(&name("f")).await.unwrap();
        assert_eq!(host.guests(), 1);
    };
    let (slow, ()) = tokio::join!(host.try_invoke("f", json!({"sleep": 20})), changes);
    assert_eq!(count(&slow.unwrap()), 1);
    seconds(1).await;
    assert_eq!((host.guests(), host.reserved_bytes()), (0, 0));
    assert_eq!(
        host.control.records.store.keys(Table::Snapshots).unwrap(),
        [""; 0]
    );
    assert_eq!(
        host.try_invoke("f", json!({})).await.unwrap_err().kind,
        ErrorKind::NotFound
    );
}

#[tokio::test(start_paused = true)]
async fn a_function_and_its_workflow_run_init_again_past_their_maximum_age() {
    let host = Host::start().await;
    host.deploy("f", json!({"max_age_seconds": 1})).await;
    host.deploy_workflow("w", "f").await;
    // A snapshot outlives the daemon, so its age is by the wall clock.
    std::thread::sleep(Duration::from_secs(1));
    let before = host.inits();
    let (first, second) = tokio::join!(host.invoke("f"), host.invoke("f"));
    assert_eq!([first.origin.start, second.origin.start], [Start::Boot; 2]);
    assert_eq!(host.inits(), before + 1);
    assert_eq!(execute(&host, "w").await, Ending::Succeeded(b"1".into()));
    assert_eq!(host.inits(), before + 2);
}

#[tokio::test(start_paused = true)]
async fn a_workflow_is_rebuilt_ahead_when_its_function_changes() {
    let host = Host::start().await;
    host.deploy("f", json!({})).await;
    host.deploy_workflow("w", "f").await;
    execute(&host, "w").await;
    let before = host.inits();
    host.deploy("f", json!({"env": {"NEW": "1"}})).await;
    seconds(5).await;
    assert_eq!((host.inits(), host.guests()), (before + 2, 0));
    execute(&host, "w").await;
    assert_eq!(host.inits(), before + 2);
}

#[tokio::test(start_paused = true)]
async fn deleting_discards_events_and_executions() {
    let host = Host::start().await;
    host.deploy("f", json!({})).await;
    let (control, event) = (&host.control, json!({"sleep": 10}));
    let workflow = host.deploy_workflow("w", "f").await;
    for index in 0..8 {
        let (name, input) = (index.to_string(), event.to_string());
        let order = StartRequest {
            name,
            input,
            ..StartRequest::default()
        };
        control
            .executions
            .accept(workflow.clone().into(), order)
            .await
            .unwrap();
        control
            .events
            .accept(target("f"), request(&event))
            .await
            .unwrap();
    }
    let stored = || {
        [Table::Events, Table::Executions].map(|it| control.records.store.keys(it).unwrap().len())
    };
    assert_eq!(stored(), [8, 8]);
    control.deployer.delete(&name("f")).await.unwrap();
    control.delete_workflow(&name("w")).await.unwrap();
    seconds(30).await;
    assert_eq!((stored(), host.guests()), ([0, 0], 0));
}
