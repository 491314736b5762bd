//! Step Functions' API, through its real clients; and executions, through crashes.

use std::process::Command;

use rustix::process::Signal;
use serde_json::{Value, json};

use super::cli::{order, save, wait_and_probe};
use crate::daemon::{Daemon, MAX_INSTANCES, MAX_QUEUE, PATIENT, Reply, fcfaas, succeeds};
use crate::host::{self, eventually};
use crate::packages;

const ARN: &str = "arn:aws:states:us-east-1:000000000000";
/// Longer than any scenario waits for anything.
const FOR_EVER: u32 = 280;

impl Daemon {
    /// Runs `aws stepfunctions` with these words, and gives what it prints.
    #[track_caller]
    pub fn aws_states(&self, words: &[&str]) -> Value {
        // The user's name takes the `sync-` that clients put before the host.
        let endpoint = self.endpoint.replace("://", "://x@");
        let mut aws = self.aws_client("aws");
        aws.args(["--endpoint-url", &endpoint, "stepfunctions"]);
        serde_json::from_str(&succeeds(aws.args(words))).unwrap_or_default()
    }

    /// Makes an access key with this flag of `key create`.
    pub fn new_key(&self, flag: &str) -> Value {
        let mut create = fcfaas();
        create.args(["key", "create", "--json", flag, "--state-dir"]);
        serde_json::from_str(&succeeds(create.arg(self.state_dir()))).unwrap()
    }

    /// One of Step Functions' calls, as a client would make it.
    pub fn states(&self, operation: &str, fields: Value) -> Reply {
        let request = self.http.post(&self.endpoint).json(&fields);
        Reply::of(request.header("x-amz-target", format!("AWSStepFunctions.{operation}")))
    }
}

/// A deployed [`wait_and_probe`].
#[derive(Clone, Copy)]
struct Machine(&'static str);

impl Machine {
    fn deploy(daemon: &Daemon, name: &'static str) -> Self {
        let file = save(daemon, name, &wait_and_probe(daemon));
        daemon.ok(&["workflow", "deploy", name, &file]);
        Self(name)
    }

    fn try_start(self, daemon: &Daemon, name: &str, input: &str) -> Reply {
        let arn = format!("{ARN}:stateMachine:{}", self.0);
        let fields = json!({"stateMachineArn": arn, "name": name, "input": input});
        daemon.states("StartExecution", fields)
    }

    /// It logs and returns its own name.
    fn start(self, daemon: &Daemon, name: &str, seconds: u32) {
        let input = order(seconds, &format!("result = '{name}'; print('ran', result)"));
        self.try_start(daemon, name, &input).result();
    }

    fn ask(self, daemon: &Daemon, operation: &str, name: &str) -> Value {
        let arn = format!("{ARN}:execution:{}:{name}", self.0);
        daemon.states(operation, json!({"executionArn": arn})).body
    }

    fn status(self, daemon: &Daemon, name: &str) -> Value {
        self.ask(daemon, "DescribeExecution", name)["status"].take()
    }

    #[track_caller]
    fn succeeds(self, daemon: &Daemon, name: &str) {
        eventually("it has ended", || self.status(daemon, name) != "RUNNING");
        let ended = self.ask(daemon, "DescribeExecution", name);
        assert_eq!(ended["output"], json!(name).to_string(), "{ended}");
    }

    fn wait_until_begun(self, daemon: &Daemon, name: &str) {
        eventually("it has begun", || {
            let history = self.ask(daemon, "GetExecutionHistory", name);
            history.to_string().contains("WaitStateEntered")
        });
    }

    fn busy(self, daemon: &Daemon) -> usize {
        let instances = daemon.instances(self.0).into_iter();
        instances.filter(|it| it["activity"] == "busy").count()
    }

    fn delete(self, daemon: &Daemon) {
        daemon.ok(&["workflow", "delete", self.0]);
        eventually("its instances have gone", || {
            daemon.instances(self.0).is_empty()
        });
        assert_eq!(stored_executions(daemon), 0);
    }
}

fn stored_executions(daemon: &Daemon) -> usize {
    let count = "import sqlite3, sys; print(*sqlite3.connect(sys.argv[1]).execute('select count(*) from records').fetchone())";
    let database = daemon.state_dir().join("executions.db");
    succeeds(Command::new("python3").args(["-c", count]).arg(database))
        .trim()
        .parse()
        .unwrap()
}

fn boto3(daemon: &Daemon, case: &str) -> Command {
    let script = "tests/clients/with_step_functions.py";
    let mut python = daemon.aws_client("python3");
    python
        .args([&format!("{}/{script}", env!("CARGO_MANIFEST_DIR")), case])
        .env("PYTHONPATH", packages::boto3());
    python
}

pub fn the_aws_cli_drives_a_state_machines_life(daemon: &mut Daemon) {
    let file = format!("file://{}", save(daemon, "cli", &wait_and_probe(daemon)));
    let created = daemon.aws_states(&[
        "create-state-machine",
        "--name=cli",
        "--role-arn=arn:aws:iam::123456789012:role/any",
        "--definition",
        &file,
    ]);
    let arn = "arn:aws:states:eu-west-1:000000000000:stateMachine:cli";
    assert_eq!(created["stateMachineArn"], arn);
    let machine = |command: &str, flags: &[&str]| {
        daemon.aws_states(&[&[command, "--state-machine-arn", arn], flags].concat())
    };
    let ran = machine(
        "start-sync-execution",
        &["--input", &order(0, "result = 7")],
    );
    assert_eq!([&ran["status"], &ran["output"]], ["SUCCEEDED", "7"]);

    let started = machine("start-execution", &["--input", &order(FOR_EVER, "")]);
    let arn_of_it = started["executionArn"].as_str().unwrap();
    let execution = |command: &str, flags: &[&str]| {
        daemon.aws_states(&[&[command, "--execution-arn", arn_of_it], flags].concat())
    };
    execution("stop-execution", &["--error=Enough"]);
    let stopped = execution("describe-execution", &[]);
    assert_eq!(stopped["status"], "ABORTED");
    let history = execution(
        "get-execution-history",
        &["--reverse-order", "--page-size=1"],
    );
    let events = history["events"].as_array().unwrap();
    assert_eq!(events[0]["executionAbortedEventDetails"]["error"], "Enough");
    assert_eq!(events.last().unwrap()["type"], "ExecutionStarted");

    let done = r#"{"StartAt": "Done", "States": {"Done": {"Type": "Succeed"}}}"#;
    machine("update-state-machine", &["--definition", done]);
    let shown = machine("describe-state-machine", &[]);
    assert_eq!([&shown["definition"], &shown["type"]], [done, "STANDARD"]);
    let listed = daemon.aws_states(&["list-state-machines"]);
    assert!(listed.to_string().contains(arn));
    machine("delete-state-machine", &[]);
    assert_eq!(stored_executions(daemon), 0);
}

pub fn boto3_drives_every_operation_of_step_functions(daemon: &mut Daemon) {
    daemon.probe("rewind");
    succeeds(&mut boto3(daemon, "Operations"));
}

pub fn tenants_see_only_their_own_state_machines(shared: &mut Daemon) {
    let daemon = Daemon::start(shared.backend);
    let [ann, bob, operator] =
        ["--tenant=ann", "--tenant=bob", "--operator"].map(|it| daemon.new_key(it));
    let keys = json!({"ann": ann, "bob": bob, "operator": operator});
    let mut python = boto3(&daemon, "Tenants");
    python.env("FCFAAS", fcfaas().get_program());
    succeeds(python.env("KEYS", keys.to_string()));
}

pub fn accepted_executions_and_stops_survive_sigkill(daemon: &mut Daemon) {
    let machine = Machine::deploy(daemon, "steady");
    machine.start(daemon, "ended", 0);
    machine.succeeds(daemon, "ended");
    let history = machine.ask(daemon, "GetExecutionHistory", "ended");

    // These take every turn, so that more than the queue holds have to wait.
    let blockers = (0..MAX_INSTANCES * 3 / 4).map(|n| format!("blocker-{n}"));
    let blockers: Vec<_> = blockers.collect();
    for name in &blockers {
        machine.start(daemon, name, FOR_EVER);
        machine.wait_until_begun(daemon, name);
    }
    let waiting: Vec<_> = (0..MAX_QUEUE + 3).map(|n| format!("later-{n}")).collect();
    for name in waiting.iter().map(String::as_str).chain(["unwanted"]) {
        machine.start(daemon, name, 0);
    }
    machine.ask(daemon, "StopExecution", "unwanted");
    daemon.crash();
    daemon.discard_function_logs();

    daemon.launch(PATIENT);
    assert_eq!(machine.ask(daemon, "GetExecutionHistory", "ended"), history);
    assert_eq!(machine.status(daemon, "unwanted"), "ABORTED");
    for name in &blockers {
        machine.wait_until_begun(daemon, name);
        machine.ask(daemon, "StopExecution", name);
    }
    waiting.iter().for_each(|it| machine.succeeds(daemon, it));
    eventually("those that were stopped have ended", || {
        machine.busy(daemon) == 0
    });
    let log = daemon.ok(&["logs", machine.0]);
    assert_eq!(log.matches("ran ").count(), waiting.len(), "{log}");

    machine.start(daemon, "doomed", FOR_EVER);
    machine.wait_until_begun(daemon, "doomed");
    machine.delete(daemon);
    let successor = Machine::deploy(daemon, "steady");
    assert_eq!(successor.status(daemon, "ended"), Value::Null);
    successor.delete(daemon);
}

pub fn an_execution_outlives_sigterm_and_only_so_many_instances(daemon: &mut Daemon) {
    let machine = Machine::deploy(daemon, "hardy");
    machine.start(daemon, "long", FOR_EVER);
    machine.wait_until_begun(daemon, "long");
    daemon.stop();
    assert!(!daemon.log().contains("unfinished"), "it held up the end");

    daemon.launch(PATIENT);
    let mut losses = 0;
    eventually("it is given up", || {
        if machine.busy(daemon) > 0 {
            let instances = host::children(daemon.pid());
            (instances.into_iter()).for_each(|pid| host::signal(pid, Signal::KILL));
            eventually("the loss is noticed", || {
                daemon.log().matches("an execution could not run").count() > losses
            });
            losses += 1;
        }
        machine.status(daemon, "long") != "RUNNING"
    });
    let ended = machine.ask(daemon, "DescribeExecution", "long");
    assert_eq!((losses, &ended["error"]), (5, &json!("States.Runtime")));
    machine.delete(daemon);
}

pub fn executions_wait_for_room_and_are_kept_within_limits(daemon: &mut Daemon) {
    let tight = "max_instances = 1\nmax_queue = 0\nexecution_backlog_mib = 1";
    daemon.relaunch(&format!("{PATIENT}\n{tight}\nexecution_retention_mib = 1"));
    let machine = Machine::deploy(daemon, "tight");
    let large = |name: &str| order(0, &format!("result = '{name}' #{}", "x".repeat(600_000)));
    let arn = format!("{ARN}:stateMachine:tight");
    let run_and_wait = |seconds| {
        let fields = json!({"stateMachineArn": arn, "input": order(seconds, "")});
        daemon.states("StartSyncExecution", fields)
    };
    std::thread::scope(|scope| {
        let occupant = scope.spawn(|| run_and_wait(3));
        eventually("its one instance is taken", || machine.busy(daemon) == 1);
        assert_eq!(run_and_wait(0).body["__type"], "ThrottlingException");
        for name in ["first", "second"] {
            machine.try_start(daemon, name, &large(name)).result();
        }
        let refused = machine.try_start(daemon, "third", "{}");
        assert_eq!(refused.body["__type"], "ExecutionLimitExceeded");
        assert!(!occupant.join().unwrap().instance().is_empty());
    });
    machine.succeeds(daemon, "second");
    eventually("the older has made room", || stored_executions(daemon) == 1);

    daemon.relaunch(&format!("{PATIENT}\nexecution_retention_seconds = 0.1"));
    eventually("the other has expired", || stored_executions(daemon) == 0);
    let gone = machine.ask(daemon, "DescribeExecution", "second");
    assert_eq!(gone["__type"], "ExecutionDoesNotExist");
    machine.delete(daemon);
    daemon.restore_settings();
}

pub fn an_execution_that_ends_on_a_full_disk_is_not_run_again(shared: &mut Daemon) {
    crate::faults::disk::on_a_small_disk(shared.backend, PATIENT, |daemon| {
        let machine = Machine::deploy(daemon, "squeezed");
        machine.start(daemon, "once", 3);
        machine.wait_until_begun(daemon, "once");
        let ballast = crate::faults::disk::fill(daemon);
        eventually("it has ended", || {
            daemon.log().contains("is held up") || machine.status(daemon, "once") != "RUNNING"
        });
        drop(ballast);
        machine.succeeds(daemon, "once");
        assert_eq!(
            daemon
                .ok(&["logs", "squeezed"])
                .matches("END RequestId")
                .count(),
            1
        );
    });
}
