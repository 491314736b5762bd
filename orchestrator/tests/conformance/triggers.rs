//! Queues, schedules, buckets' notifications and destinations. The cases are in `tests/clients`.

use std::collections::HashMap;

use fcfaas_bench::postgres::Postgres;
use jiff::{SignedDuration, Timestamp};
use reqwest::Method;
use serde_json::{Value, json};

use crate::closed_off::{closed_off, from_conda, opentofu};
use crate::cluster::ledger::{ARN, Ledger};
use crate::cluster::seaweed::Folder;
use crate::daemon::Daemon;
use crate::host::eventually;
use crate::packages;

pub fn a_mapping_deletes_only_what_its_function_took(shared: &mut Daemon) {
    packages::moto();
    closed_off(shared.backend, |it| {
        it.run_script("with_mappings.py", "Batches", &[])
    });
}

pub fn ticks_and_outcomes_arrive_once_through_crashes(shared: &mut Daemon) {
    packages::moto();
    closed_off(shared.backend, |daemon| {
        daemon.run_script("with_schedules.py", "Ticks", &[]);
        daemon.run_script("with_destinations.py", "", &[]);
    });
}

pub fn settings_are_checked_stored_and_kept_from_other_tenants(shared: &mut Daemon) {
    packages::moto();
    closed_off(shared.backend, |daemon| {
        daemon.run_script(
            "with_trigger_settings.py",
            "Mappings Schedules Functions",
            &[],
        );
        let [ann, bob] = ["--tenant=ann", "--tenant=bob"].map(|it| daemon.new_key(it));
        let keys = json!({"ann": ann, "bob": bob}).to_string();
        daemon.run_script("with_trigger_settings.py", "Tenants", &[("KEYS", &keys)]);
    });
}

/// The folder of MinIO's server.
pub fn minio() -> Option<String> {
    Some(from_conda("minio", "minio-server")?.display().to_string())
}

pub fn a_buckets_notifications_arrive_by_queue_and_by_webhook(shared: &mut Daemon) {
    packages::moto();
    let minio = minio().unwrap_or_else(|| {
        eprintln!("SKIPPED: MinIO's own webhook, which needs micromamba and FCFAAS_THOROUGH=1");
        String::new()
    });
    closed_off(shared.backend, |it| {
        it.run_script("with_buckets.py", "", &[("MINIO", &minio)])
    });
}

pub fn opentofu_deploys_the_order_service_which_loses_no_order(shared: &mut Daemon) {
    if crate::host::is_lab() {
        return eprintln!("SKIPPED: the order service in the lab, where OpenTofu's waits time out");
    }
    let Some(tofu) = opentofu() else {
        return eprintln!(
            "SKIPPED: the order service, which needs micromamba and FCFAAS_THOROUGH=1"
        );
    };
    let built = packages::orders();
    packages::moto();
    closed_off(shared.backend, |daemon| {
        let database = Postgres::start(5432).unwrap();
        let tofu = tofu.display().to_string();
        let variables = [
            ("TOFU", &*tofu),
            ("BUILT", &built),
            ("DATABASE", &database.url),
        ];
        daemon.run_script("with_orders.py", "", &variables);
    });
}

/// Each host is killed while ticks fall due, so some die between claiming a tick and storing it.
pub fn each_tick_fires_once_among_hosts_that_are_killed(shared: &mut Daemon) {
    const SECONDS: i64 = 6;
    const PER_SECOND: i64 = 8;
    let Some(folder) = Folder::new("ticks") else {
        return;
    };
    let config = folder.config() + "lease_seconds = 3\n";
    let mut hosts = [(); 3].map(|()| Daemon::start_with(shared.backend, &config));
    let ledger = Ledger::open();
    ledger.deploy(&hosts[0], "f");
    // An event that runs is run again if its host is killed, so all wait until the killing is over.
    let reserved = "2017-10-31/functions/f/concurrency";
    let hold = hosts[0].call(
        Method::PUT,
        reserved,
        &json!({"ReservedConcurrentExecutions": 0}),
    );
    hold.result();

    let first = Timestamp::now() + SignedDuration::from_secs(4);
    let mut wanted = HashMap::new();
    for number in 0..SECONDS * PER_SECOND {
        let time = first + SignedDuration::from_secs(number / PER_SECOND);
        let (name, is_event) = (format!("tick{number}"), number % 4 != 0);
        let target = match is_event {
            true => "arn:aws:lambda:us-east-1:1:function:f".to_owned(),
            false => format!("{ARN}:stateMachine:idle"),
        };
        if number == 0 {
            let definition = json!({"StartAt": "a", "States": {"a": {"Type": "Succeed"}}});
            let machine = json!({"name": "idle", "definition": definition.to_string(), "roleArn": "arn:aws:iam::1:role/r"});
            hosts[0].states("CreateStateMachine", machine).result();
        }
        let schedule = json!({
            "ScheduleExpression": time.strftime("at(%Y-%m-%dT%H:%M:%S)").to_string(),
            "FlexibleTimeWindow": {"Mode": "OFF"},
            "ActionAfterCompletion": "DELETE",
            "Target": {"Arn": target, "RoleArn": "any", "Input": json!(name).to_string()},
        });
        hosts[0]
            .call(Method::POST, &format!("schedules/{name}"), &schedule)
            .result();
        wanted.extend(is_event.then_some((name, 1)));
    }
    for (host, second) in hosts.iter_mut().zip([1, 3, 5]) {
        let tick = Timestamp::from_second(first.as_second() + second).unwrap();
        let wait = tick.duration_since(Timestamp::now()) + SignedDuration::from_millis(25);
        std::thread::sleep(wait.try_into().unwrap_or_default());
        host.crash();
        host.launch(&config);
    }
    let [host, ..] = &hosts;
    eventually("every schedule has deleted itself", || {
        host.call(Method::GET, "schedules", &Value::Null).body["Schedules"] == json!([])
    });
    eventually("every event is held", || {
        host.events("failed").len() >= wanted.len()
    });
    assert_eq!(
        host.call(Method::DELETE, reserved, &Value::Null).status,
        204
    );
    for host in &hosts {
        host.call(Method::GET, "schedules", &Value::Null).result();
    }
    let retried = host.ok(&["events", "f", "--retry"]);
    assert_eq!(
        retried.trim(),
        format!("failed events queued again: {}", wanted.len())
    );
    eventually("each has run", || ledger.all_runs() == wanted);
    let listed = host.states(
        "ListExecutions",
        json!({"stateMachineArn": format!("{ARN}:stateMachine:idle")}),
    );
    let started = listed.result()["executions"].as_array().unwrap().len();
    assert_eq!(
        i64::try_from(started + wanted.len()),
        Ok(SECONDS * PER_SECOND)
    );
}
