//! The credentials that the agent serves.

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::time::{Duration, UNIX_EPOCH};

use fcfaas_protocol::{Credentials, FunctionSpec, HostMessage};
use serde_json::json;

use crate::host::{Host, spec};
use crate::lambda::{EVALUATOR, quoted};

crate::cases![
    a_rotation_reaches_boto3_at_once,
    parking_leaves_no_secret_in_the_agent,
    without_credentials_no_sdk_is_sent_to_ask,
];

const FETCHER: &str = "
import http.client, json, os
def handler(event, _):
    client = http.client.HTTPConnection(os.environ['AWS_CONTAINER_CREDENTIALS_FULL_URI'].split('/')[2])
    client.request('GET', '/credentials')
    answer = client.getresponse()
    fields = json.load(answer)
    return [answer.status, answer.will_close, fields.get('Token'), fields.get('Expiration')]
";

fn keys(id: &str) -> Credentials {
    Credentials {
        access_key_id: id.into(),
        // An allocator overwrites the start of what is freed.
        secret_access_key: format!("{:64}dummy-secret-{id}", ""),
        session_token: None,
        expires: None,
    }
}

fn load(source: &str, credentials: Credentials, checkpoint: bool) -> Host {
    let mut host = Host::start("app.py", source);
    host.hello();
    host.send(&HostMessage::Credentials(credentials), &[]);
    let loaded = host
        .load(FunctionSpec {
            checkpoint,
            ..spec()
        })
        .unwrap();
    assert!(loaded.warnings.is_empty() && host.rewind_after == checkpoint);
    host
}

fn a_rotation_reaches_boto3_at_once() {
    let source = "
import boto3
credentials = boto3.Session().get_credentials()
def handler(event, _):
    return credentials.get_frozen_credentials().access_key
";
    for checkpoint in [false, true] {
        let mut host = load(source, keys("first"), checkpoint);
        for id in ["second", "third"] {
            host.send(&HostMessage::Credentials(keys(id)), &[]);
            assert_eq!(host.invoke("0").ok(), id);
        }
        assert_eq!(host.late_inits, 0, "with checkpoint {checkpoint}");
    }
}

fn parking_leaves_no_secret_in_the_agent() {
    let expiring = Credentials {
        expires: Some(UNIX_EPOCH + Duration::from_secs(61)),
        ..keys("first")
    };
    let mut host = load(FETCHER, expiring, true);
    assert_eq!(
        host.invoke("0").ok(),
        json!([200, true, "", "1970-01-01T00:01:01Z"])
    );
    host.send(&HostMessage::Credentials(keys("second")), &[]);
    host.invoke("0").ok();
    let agent = host.agent.id().to_string();
    assert!(holds_secret(&agent));

    host.park();
    let children = fs::read_to_string(format!("/proc/{agent}/task/{agent}/children")).unwrap();
    let functions = host.processes();
    let forks = children
        .split_whitespace()
        .filter(|pid| !functions.iter().any(|it| it == pid));
    assert!(forks.clone().next().is_some(), "the reaper is missing");
    for pid in forks.chain([agent.as_str()]) {
        assert!(!holds_secret(pid), "{pid} of {agent}");
    }
    host.hello();
    assert_eq!(host.invoke("0").ok(), json!([404, true, null, null]));
}

fn holds_secret(pid: &str) -> bool {
    let memory = File::open(format!("/proc/{pid}/mem")).unwrap();
    let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
    maps.lines()
        .filter(|line| line.contains(" rw"))
        .any(|line| {
            let mut bounds = line.split(['-', ' ']).map(|it| u64::from_str_radix(it, 16));
            let [start, end] = [(); 2].map(|()| bounds.next().unwrap().unwrap());
            let mut bytes = vec![0; usize::try_from(end - start).unwrap()];
            memory.read_exact_at(&mut bytes, start).unwrap();
            bytes.windows(12).any(|it| it == b"dummy-secret")
        })
}

fn without_credentials_no_sdk_is_sent_to_ask() {
    let mut host = Host::python(EVALUATOR, false);
    let is_set = quoted("'AWS_CONTAINER_CREDENTIALS_FULL_URI' in os.environ");
    assert_eq!(host.invoke(&is_set).ok(), false);
}
