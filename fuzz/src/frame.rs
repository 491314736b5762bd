//! The frames between host and guest.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use fcfaas_protocol::{
    Checkpoint, Decoder, Frame, GuestMessage, Hello, HostMessage, Loaded, RewindReport, SharedInit,
    Sharing, Status, Tracker, encode,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// Reads `input` as a stream in each direction.
pub fn check(input: &[u8]) -> bool {
    check_as::<GuestMessage>(input) | check_as::<HostMessage>(input)
}

/// A stream in each direction.
pub fn seeds() -> Vec<Vec<u8>> {
    let tracker = Tracker::SoftDirty;
    let loaded = Loaded {
        checkpoint: Checkpoint::Refused("a live child".to_owned()),
        tracker,
        warmups: 300,
        sharing: Some(Sharing {
            shared: SharedInit::Until("app:3".to_owned()),
            ..Sharing::WHOLE
        }),
        used_network: true,
        held_key_ids: vec!["ASIAEXAMPLE".to_owned()],
        warnings: vec!["an open connection".to_owned()],
    };
    let report = RewindReport {
        duration: Duration::from_micros(113),
        steps: Default::default(),
        pages: 102,
        discarded_pages: 1,
        tracker,
    };
    let hello = Hello {
        now: SystemTime::UNIX_EPOCH + Duration::from_secs(1 << 31),
        entropy: [7; 32],
    };
    let ready = GuestMessage::Status(Status::Ready(Some(report)));
    vec![
        stream(
            &[
                GuestMessage::Log,
                GuestMessage::Loaded(Box::new(loaded)),
                ready,
            ]
            .map(with_payload),
        ),
        stream(&[HostMessage::Hello(hello), HostMessage::Park].map(with_payload)),
    ]
}

fn check_as<M: Serialize + DeserializeOwned + PartialEq + Debug>(input: &[u8]) -> bool {
    let outcome = read::<M>(input, usize::MAX);
    assert_eq!(
        outcome,
        read(input, 1 + input.len() % 13),
        "chunking matters"
    );
    let (frames, error) = outcome;
    let (again, _) = read(&stream(&frames), usize::MAX);
    assert_eq!(frames, again);
    error.is_none() && !frames.is_empty()
}

/// The frames up to the first error.
fn read<M: DeserializeOwned>(input: &[u8], chunk: usize) -> (Vec<Frame<M>>, Option<String>) {
    let mut decoder = Decoder::default();
    let mut frames = Vec::new();
    for piece in input.chunks(chunk) {
        decoder.feed(piece);
        while let Some(next) = decoder.next_frame().transpose() {
            match next {
                Ok(frame) => frames.push(frame),
                Err(error) => return (frames, Some(error.to_string())),
            }
        }
    }
    (frames, None)
}

fn stream<M: Serialize>(frames: &[Frame<M>]) -> Vec<u8> {
    let mut out = Vec::new();
    for frame in frames {
        encode(&frame.message, &frame.payload, &mut out).expect("the frame is within the limits");
    }
    out
}

fn with_payload<M>(message: M) -> Frame<M> {
    Frame {
        message,
        payload: b"{}".to_vec(),
    }
}
