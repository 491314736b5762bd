//! A limit on concurrency is one limit, however many hosts there are.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::thread;

use reqwest::Method;
use serde_json::json;

use super::ledger::Ledger;
use super::line::Condition;
use super::seaweed::Folder;
use crate::daemon::{Daemon, Reply};
use crate::host::eventually;

const REQUESTS: usize = 9;

/// Sends requests that stay running to the hosts in `pattern`, and returns how many were admitted.
fn admitted(hosts: &[Daemon], pattern: &[usize], ledger: &Ledger) -> usize {
    let (before, refused) = (ledger.runs("held"), AtomicUsize::new(0));
    ledger.hold(true);
    thread::scope(|scope| {
        for &index in pattern.iter().cycle().take(REQUESTS) {
            let (request, refused) = (hosts[index].calls().invoke("held"), &refused);
            scope.spawn(move || match Reply::of(request) {
                reply if reply.status == 200 => {}
                reply => {
                    refused.fetch_add(1, SeqCst);
                    assert_eq!(reply.status, 429, "{reply:?}");
                }
            });
        }
        let running = || ledger.runs("held") - before;
        eventually("each runs or is refused", || {
            running() + refused.load(SeqCst) == REQUESTS
        });
        ledger.hold(false);
    });
    REQUESTS - refused.into_inner()
}

pub fn reserved_concurrency_and_quotas_hold_for_all_hosts_together(shared: &mut Daemon) {
    let Some(folder) = Folder::new("limits") else {
        return;
    };
    let settings = format!(
        "max_instances = 16\n{}\n[quotas.default]\nconcurrency = 6",
        folder.config()
    );
    let (mut hosts, ledger) = (
        [(); 3].map(|()| Daemon::start_with(shared.backend, &settings)),
        Ledger::open(),
    );
    ledger.deploy(&hosts[0], "f");
    let reserve = |hosts: &[Daemon], count: usize| {
        let limit = json!({"ReservedConcurrentExecutions": count});
        hosts[0]
            .call(Method::PUT, "2017-10-31/functions/f/concurrency", &limit)
            .result();
        hosts.iter().for_each(|it| drop(it.function("f").unwrap()));
    };
    assert_eq!(admitted(&hosts, &[0, 1, 2], &ledger), 6);
    for count in [4, 1] {
        reserve(&hosts, count);
        for pattern in [&[0, 1, 2][..], &[1], &[2, 0]] {
            assert_eq!(admitted(&hosts, pattern, &ledger), count, "{pattern:?}");
        }
    }
    // A client that waits for each answer is never refused.
    for host in hosts.iter().cycle().take(30) {
        Reply::of(host.calls().invoke("next")).result();
    }

    // Events on several hosts take turns, and none is lost or run twice.
    for (number, host) in hosts.iter().cycle().take(REQUESTS).enumerate() {
        assert_eq!(
            Reply::of(host.calls().send_event(&number.to_string())).status,
            202
        );
    }
    eventually("all have run", || {
        (0..REQUESTS).all(|it| ledger.runs(&it.to_string()) == 1)
    });
    eventually("all have ended", || hosts[0].events("running").is_empty());

    // The limit still holds, and still admits, once an outage has outlasted the leases.
    folder.set_line(Condition::Cut);
    thread::sleep(std::time::Duration::from_secs(11));
    assert_eq!(admitted(&hosts, &[0, 1, 2], &ledger), 1);
    folder.set_line(Condition::Sound);
    eventually("the bucket is back", || {
        hosts.iter().all(|it| it.bucket()["is_reachable"] == true)
    });

    // A lost host's share comes back.
    Reply::of(hosts[2].calls().invoke("last")).result();
    hosts[2].crash();
    assert_eq!(admitted(&hosts, &[0, 1], &ledger), 1);
    hosts[2].launch(&settings);
}
