//! What one request sees of those before it, in each mode.

use std::collections::HashSet;

use serde_json::json;

use crate::daemon::{Daemon, Reply};

/// Gives the counter and the files that it found, and leaves a file.
pub const LOOK_AND_LEAVE: &str = "\
result = [counter, len(os.listdir('/tmp')), random.random()]
open(f'/tmp/{context.aws_request_id}', 'w').close()";

/// The counter, and the number of files in `/tmp`.
pub fn seen(reply: &Reply) -> (u64, u64) {
    let number = |index: usize| reply.result()[index].as_u64().unwrap();
    (number(0), number(1))
}

pub fn rewind_leaves_nothing_over_200_requests(daemon: &mut Daemon) {
    let probe = daemon.probe("rewind").reset();
    let replies: Vec<_> = (0..200).map(|_| probe.run(LOOK_AND_LEAVE)).collect();
    for reply in &replies {
        assert_eq!(
            (seen(reply), reply.instance()),
            ((1, 0), replies[0].instance())
        );
    }
    let draws: HashSet<_> = replies
        .iter()
        .map(|reply| reply.body[2].to_string())
        .collect();
    assert_eq!(draws.len(), 200);
    let instance = daemon.instance(replies[0].instance());
    assert_eq!(
        [&instance["requests"], &instance["rewinds"]],
        [&json!(200); 2]
    );
    assert!(
        instance["last_rewind_pages"].as_u64() > Some(0),
        "{instance}"
    );
}

pub fn none_keeps_state_and_vm_does_not(daemon: &mut Daemon) {
    let probe = daemon.probe("none").reset();
    let reused = [(); 2].map(|()| probe.run(LOOK_AND_LEAVE));
    assert_eq!(reused.each_ref().map(seen), [(1, 0), (2, 1)]);
    assert_eq!(reused[1].start(), "warm");

    let probe = daemon.probe("vm");
    let fresh = [(); 2].map(|()| probe.run(LOOK_AND_LEAVE));
    assert_eq!(fresh.each_ref().map(seen), [(1, 0), (1, 0)]);
    assert_ne!(fresh[0].instance(), fresh[1].instance());
    assert_ne!(
        fresh[0].body[2], fresh[1].body[2],
        "clones drew the same number"
    );
    assert!(daemon.instances("vm").is_empty());
}

pub fn caller_keeps_state_for_one_caller_only(daemon: &mut Daemon) {
    let probe = daemon.probe("caller");
    let replies = ["a", "a", "b", "", "", "b", "b"].map(|tenant| {
        Reply::of(
            probe
                .request(LOOK_AND_LEAVE)
                .header("x-amz-tenant-id", tenant),
        )
    });
    let (clean, second) = ((1, 0), (2, 1));
    assert_eq!(
        replies.each_ref().map(seen),
        [clean, second, clean, clean, clean, clean, second]
    );
    assert!(
        replies
            .iter()
            .all(|reply| reply.instance() == replies[0].instance())
    );
}
