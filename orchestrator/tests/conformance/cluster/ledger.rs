//! A witness outside the daemons, which a function reports each of its runs to.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Condvar, Mutex};
use std::thread;

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::daemon::Daemon;
use crate::lambda::FUNCTIONS;

pub const ARN: &str = "arn:aws:states:us-east-1:000000000000";
/// It has no retries, so an event whose name begins with `bad` fails for good at once.
const SOURCE: &str = "import os, socket
def handler(event, context):
    with socket.create_connection(('host.fcfaas.internal', int(os.environ['PORT']))) as ledger:
        ledger.sendall(event.encode() + b'\\n')
        assert ledger.recv(1)
    assert not event.startswith('bad')
    return event
";

#[derive(Default)]
struct Book {
    runs: HashMap<String, usize>,
    /// Runs whose names begin with `held` wait while this is set.
    is_holding: bool,
}

pub struct Ledger {
    port: u16,
    book: Arc<(Mutex<Book>, Condvar)>,
}

impl Ledger {
    pub fn open() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, book) = (listener.local_addr().unwrap().port(), Arc::default());
        let ledger = Self { port, book };
        let book = ledger.book.clone();
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let book = book.clone();
                thread::spawn(move || note(stream, &book));
            }
        });
        ledger.hold(true);
        ledger
    }

    /// Deploys the function `name`, which reports its event.
    pub fn deploy_function(&self, daemon: &Daemon, name: &str) {
        let file = daemon.dir.path().join("app.py");
        fs::write(&file, SOURCE).unwrap();
        let flags = [
            format!("--env=PORT={}", self.port),
            format!("--network=host:{}", self.port),
        ];
        daemon.deploy(name, file.to_str().unwrap(), &[&flags[0], &flags[1]]);
        let route = format!("2019-09-25/functions/{name}/event-invoke-config");
        daemon
            .call(Method::PUT, &route, &json!({"MaximumRetryAttempts": 0}))
            .result();
    }

    /// Deploys that function, and a Standard workflow of the same name that runs it.
    pub fn deploy(&self, daemon: &Daemon, name: &str) {
        self.deploy_function(daemon, name);
        let task = json!({"Type": "Task", "Resource": name, "End": true});
        let definition = json!({"StartAt": "only", "States": {"only": task}}).to_string();
        let role = "arn:aws:iam::000000000000:role/any";
        let machine = json!({"name": name, "definition": definition, "roleArn": role});
        daemon.states("CreateStateMachine", machine).result();
    }

    pub fn hold(&self, is_holding: bool) {
        self.book.0.lock().unwrap().is_holding = is_holding;
        self.book.1.notify_all();
    }

    pub fn all_runs(&self) -> HashMap<String, usize> {
        self.book.0.lock().unwrap().runs.clone()
    }

    pub fn runs(&self, name: &str) -> usize {
        self.book
            .0
            .lock()
            .unwrap()
            .runs
            .get(name)
            .copied()
            .unwrap_or(0)
    }
}

fn note(stream: TcpStream, (book, changed): &(Mutex<Book>, Condvar)) -> Option<()> {
    let name = BufReader::new(&stream).lines().next()?.ok()?;
    let mut book = book.lock().unwrap();
    *book.runs.entry(name.clone()).or_default() += 1;
    drop(changed.wait_while(book, |it| it.is_holding && name.starts_with("held")));
    (&stream).write_all(b".").ok()
}

/// Builds requests for the ledger's function `f` and its workflow, on one host.
#[derive(Clone, Copy)]
pub struct Calls<'c>(pub &'c Client, pub &'c str);

impl Calls<'_> {
    pub fn invoke(self, name: &str) -> RequestBuilder {
        self.0
            .post(format!("{}/{FUNCTIONS}/f/invocations", self.1))
            .json(name)
    }

    pub fn send_event(self, name: &str) -> RequestBuilder {
        self.invoke(name).header("x-amz-invocation-type", "Event")
    }

    pub fn start(self, name: &str, input: &str) -> RequestBuilder {
        let (arn, input) = (format!("{ARN}:stateMachine:f"), json!(input).to_string());
        self.states(
            "StartExecution",
            json!({"stateMachineArn": arn, "name": name, "input": input}),
        )
    }

    pub fn ask(self, operation: &str, name: &str) -> RequestBuilder {
        self.states(
            operation,
            json!({"executionArn": format!("{ARN}:execution:f:{name}")}),
        )
    }

    pub fn list(self, token: &Value) -> RequestBuilder {
        let arn = format!("{ARN}:stateMachine:f");
        self.states(
            "ListExecutions",
            json!({"stateMachineArn": arn, "nextToken": token}),
        )
    }

    pub fn states(self, operation: &str, fields: Value) -> RequestBuilder {
        let request = self.0.post(self.1).json(&fields);
        request.header("x-amz-target", format!("AWSStepFunctions.{operation}"))
    }
}

impl Daemon {
    pub fn calls(&self) -> Calls<'_> {
        Calls(&self.http, &self.endpoint)
    }

    /// The names of `f`'s executions, sorted.
    pub fn executions(&self) -> Vec<String> {
        let (mut names, mut token) = (Vec::new(), Value::Null);
        loop {
            let page = crate::daemon::Reply::of(self.calls().list(&token))
                .result()
                .clone();
            let listed = page["executions"].as_array().unwrap().iter();
            names.extend(listed.map(|it| it["name"].as_str().unwrap().to_owned()));
            token = page["nextToken"].clone();
            if token.is_null() {
                names.sort();
                return names;
            }
        }
    }

    /// `f`'s events in `state`, sorted.
    pub fn events(&self, state: &str) -> Vec<String> {
        let all: Vec<Value> = serde_json::from_str(&self.ok(&["events", "f", "--json"])).unwrap();
        let wanted = all.iter().filter(|it| it["state"] == state);
        let name = |it: &Value| serde_json::from_str(it["event"].as_str().unwrap()).unwrap();
        let mut names: Vec<String> = wanted.map(name).collect();
        names.sort();
        names
    }

    /// Kills the daemon, and empties its state folder.
    pub fn lose_disk(&mut self) {
        self.crash();
        // The folder itself stays, so that the next daemon clears up what this one left.
        for entry in fs::read_dir(self.state_dir()).unwrap().flatten() {
            fs::remove_dir_all(entry.path())
                .or_else(|_| fs::remove_file(entry.path()))
                .unwrap();
        }
    }
}
