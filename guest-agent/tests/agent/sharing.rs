//! Functions whose init is shared only in part, or not at all.

use fcfaas_protocol::{Checkpoint, FunctionSpec, SharedInit, Sharing};
use serde_json::json;

use crate::host::Host;
use crate::isolation::{checkpointed, snap_started};
use crate::lambda::{EVALUATOR, quoted};

crate::cases![
    no_channel_carries_a_secret_where_less_of_init_is_shared,
    a_fresh_process_finds_nothing_that_a_rewind_could_not_undo,
    what_no_checkpoint_can_hold_is_not_shared,
    a_socket_whose_peer_has_gone_is_held,
    a_connection_from_init_is_made_again_or_cut_by_snap_start,
];

fn no_channel_carries_a_secret_where_less_of_init_is_shared() {
    let nothing = Sharing {
        shared: SharedInit::Nothing,
        ..Sharing::WHOLE
    };
    // Init draws nothing itself, so SQLite's draw is the first, near the end of init.
    let draw = "__import__('os').urandom(1)";
    for (before, known) in [(draw, None), ("", None), ("", Some(nothing))] {
        let source = format!("{before}\n{}", include_str!("channels.py"));
        let mut host = Host::start("app.py", &source);
        let is_fresh = known.is_some();
        let spec = FunctionSpec {
            sharing: known,
            ..checkpointed()
        };
        let sharing = host.load(spec).unwrap().sharing.unwrap();
        let is_partly_shared = matches!(sharing.shared, SharedInit::Until(_));
        assert_eq!(is_partly_shared, !is_fresh, "{sharing:?}");
        let channels = host.invoke(r#"["list"]"#).ok();
        assert_ne!(channels, json!([]));
        for channel in channels.as_array().unwrap() {
            let [plant, seek] = ["plant", "seek"].map(|verb| json!([verb, channel]).to_string());
            host.invoke(&plant).ok();
            assert_eq!(
                host.invoke(&seek).ok(),
                false,
                "{channel}, with {sharing:?}"
            );
        }
        assert_eq!(host.late_inits, 1, "only the first request waits");
    }
}

fn a_fresh_process_finds_nothing_that_a_rewind_could_not_undo() {
    let source = format!("{EVALUATOR}\nc = ctypes.CDLL(None)\nos.system('sleep 999 &')");
    let mut host = Host::python(&source, true);
    for (plant, seek) in [
        ("c.shmget(7, 1, 0o1600)", "c.shmget(7, 0, 0) >= 0"),
        (
            "c.mq_open(b'/q', os.O_CREAT, 0o600, None)",
            "c.mq_open(b'/q', 0) >= 0",
        ),
    ] {
        for rewind in [false, true] {
            host.rewind_after = rewind;
            host.invoke(&quoted(plant)).ok();
            host.rewind_after = true;
            assert_eq!(host.invoke(&quoted(seek)).ok(), !rewind, "{plant}");
        }
    }
}

fn what_no_checkpoint_can_hold_is_not_shared() {
    for (init, culprit) in [
        ("os.system('sleep 999 &')", "child process"),
        ("import signal; signal.alarm(999)", "timer"),
        (
            "import socket; pair = socket.socketpair(); pair[0].send(b'x')",
            "unread data",
        ),
        (
            "import socket; a, b = socket.socketpair(); a.send(b'x'); a.close()",
            "unread data",
        ),
        (
            "import mmap; shared = mmap.mmap(-1, 1 << 30)",
            "shared memory",
        ),
    ] {
        let source = format!("{EVALUATOR}\n{init}");
        let mut host = Host::start("app.py", &source);
        let sharing = host.load(checkpointed()).unwrap().sharing.unwrap();
        let is_named = sharing.obstacle.as_ref().unwrap().what.contains(culprit);
        assert!(sharing.shared.repeats() && is_named, "{sharing:?}");
        for _ in 0..2 {
            assert_eq!(host.invoke(&quoted("os.system('true')")).ok(), 0);
        }

        let mut host = Host::start("app.py", &source);
        let checkpoint = host.load(snap_started()).unwrap().checkpoint;
        assert!(
            matches!(&checkpoint, Checkpoint::Refused(why) if why.contains(culprit)),
            "{checkpoint:?}"
        );
        assert_eq!(host.invoke(&quoted("os.system('true')")).ok(), 0);
    }
}

fn a_socket_whose_peer_has_gone_is_held() {
    let source = format!("{EVALUATOR}\nimport socket\ndead = socket.socketpair()[0]");
    let mut host = Host::start("app.py", &source);
    let sharing = host.load(checkpointed()).unwrap().sharing.unwrap();
    assert_eq!(sharing.shared, SharedInit::Whole);
    for code in [
        "len(dead.recv(1))",
        "dead.close() or 0",
        "len(dead.recv(1))",
    ] {
        assert_eq!(host.invoke(&quoted(code)).ok(), 0);
    }
}

fn a_connection_from_init_is_made_again_or_cut_by_snap_start() {
    let source = "
import socket
server = socket.create_server(('127.0.0.1', 5432))
client = socket.create_connection(('127.0.0.1', 5432))
accepted, _ = server.accept()
def handler(event, _):
    try: accepted.send(b'x')
    except OSError: pass
    return len(client.recv(1))
";
    for (spec, received) in [(checkpointed(), 1), (snap_started(), 0)] {
        let mut host = Host::start("app.py", source);
        let loaded = host.load(spec).unwrap();
        assert!(
            format!("{loaded:?}").contains("127.0.0.1:5432"),
            "{loaded:?}"
        );
        for _ in 0..3 {
            assert_eq!(host.invoke("0").ok(), received);
        }
    }
}
