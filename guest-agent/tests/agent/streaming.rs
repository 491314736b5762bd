//! Responses that come in pieces.

use std::time::Duration;

use fcfaas_protocol::{FunctionSpec, GuestMessage, MAX_STREAM_BYTES, Runtime, Status};
use serde_json::json;

use crate::host::{Host, spec};

crate::cases![
    pieces_arrive_before_the_stream_ends,
    a_stream_is_gathered_for_a_caller_that_takes_none,
    error_trailers_fail_the_request,
    a_reader_from_go_is_a_stream_and_a_value_is_not,
    a_broken_stream_is_explained,
    an_endless_stream_is_cut_and_never_held,
];

fn streamer(takes_stream: bool, timeout_seconds: u64) -> Host {
    let mut host = Host::start("bootstrap", include_str!("streamer.py"));
    host.template.takes_stream = takes_stream;
    host.load(FunctionSpec {
        runtime: Runtime::Provided.into(),
        timeout: Duration::from_secs(timeout_seconds),
        checkpoint: true,
        snap_start: true,
        ..spec()
    })
    .unwrap();
    assert!(host.rewind_after);
    host
}

fn pieces_arrive_before_the_stream_ends() {
    let mut host = streamer(true, 60);
    for gate in ["a", "b", "c"] {
        host.begin(&format!(
            "Post().send(b'first').wait_for('{gate}').send(b'last').end()"
        ));
        host.expect(GuestMessage::Streaming(Some("text/plain".into())));
        assert_eq!(host.receive(), (GuestMessage::Piece, b"first".into()));
        host.add(&format!("task/{gate}"), "");
        assert_eq!(host.receive(), (GuestMessage::Piece, b"last".into()));
        let reply = host.finish();
        assert!(!reply.failed && reply.payload.is_empty());
        assert!(matches!(reply.status, Status::Ready(Some(_))), "{reply:?}");
    }
    let empty = host.invoke("Post().end()");
    assert!(!empty.failed && empty.stream.unwrap().1.is_empty());
}

fn a_stream_is_gathered_for_a_caller_that_takes_none() {
    let mut host = streamer(false, 60);
    let large = host.invoke("Post().send(bytes(1 << 20), 7).end()");
    assert_eq!(large.json()["errorType"], "Function.ResponseSizeTooLarge");
    let reply = host.invoke("Post().send(b'1', 3).end()");
    assert_eq!((reply.ok(), reply.stream), (json!(111), None));
}

fn error_trailers_fail_the_request() {
    let trailers = |error_type, body| {
        let name = "Lambda-Runtime-Function-Error";
        format!(r"'{name}-Type: {error_type}\r\n{name}-Body: {body}\r\n'")
    };
    // `{"errorMessage":"oops"}`, and `oops` alone.
    let (object, text) = ("eyJlcnJvck1lc3NhZ2UiOiJvb3BzIn0=", "b29wcw==");
    let from_rust = trailers("Runtime.StreamError", text);
    for takes_stream in [true, false] {
        let mut host = streamer(takes_stream, 60);
        for (ending, error_type) in [
            (format!("end({})", trailers("Own", object)), "Own"),
            (format!("end({})", trailers("Own", text)), "Own"),
            (format!("send(b{from_rust}).end()"), "Runtime.StreamError"),
        ] {
            let reply = host.invoke(&format!("Post().send(b'some').{ending}"));
            let error = json!({"errorType": error_type, "errorMessage": "oops"});
            assert_eq!((reply.failed, reply.json()), (true, error));
            assert!(matches!(reply.status, Status::Ready(Some(_))));
            let relayed = reply.stream.map(|(_, bytes)| bytes);
            assert_eq!(relayed, takes_stream.then(|| b"some".into()));
        }
        let blank = host.invoke(&format!("Post().end({})", trailers("", "")));
        assert!(!blank.failed);
    }
}

fn a_reader_from_go_is_a_stream_and_a_value_is_not() {
    let mut host = streamer(true, 60);
    let trailer = "Trailer: Lambda-Runtime-Function-Error-Body,Lambda-Runtime-Function-Error-Type";
    for (kind, is_stream) in [("octet-stream", true), ("json", false)] {
        let headers = format!(r"'{trailer}\r\nContent-Type: application/{kind}'");
        let reply = host.invoke(&format!("Post({headers}).send(b'1').end()"));
        assert_eq!(reply.stream.is_some(), is_stream);
        assert_eq!(reply.payload.is_empty(), is_stream);
    }
}

fn a_broken_stream_is_explained() {
    let truncated = "Runtime.TruncatedResponse";
    for (takes_stream, then, error_type, timeout_seconds) in [
        (true, "os._exit(3)", "Runtime.ExitError", 60),
        (true, "post.socket.close()", truncated, 60),
        (false, "post.socket.close(); time.sleep(99)", truncated, 60),
        (true, r"post.socket.send(b'garbage\r\n')", truncated, 60),
        (true, "time.sleep(99)", "Sandbox.Timedout", 1),
    ] {
        let mut host = streamer(takes_stream, timeout_seconds);
        let reply = host.invoke(&format!("post = Post().send(b'some'); {then}"));
        assert_eq!(reply.json()["errorType"], error_type, "{then}");
        assert!(reply.failed && matches!(reply.status, Status::Tainted(_)));
        let relayed = reply.stream.map(|(_, bytes)| bytes);
        assert_eq!(relayed, takes_stream.then(|| b"some".into()));
    }
}

fn an_endless_stream_is_cut_and_never_held() {
    let mut host = streamer(true, 60);
    let before = host.agent_peak_mib();
    host.begin("Post().send(bytes(1 << 20), 1 << 30)");
    // Time enough to pile up, if anything would while the host does not read.
    std::thread::sleep(Duration::from_millis(200));
    let reply = host.finish();
    assert_eq!(reply.json()["errorType"], "Function.ResponseSizeTooLarge");
    assert_eq!(reply.stream.unwrap().1.len() as u64, MAX_STREAM_BYTES);
    assert!(host.agent_peak_mib() - before < 3);
}
