//! Encodes and decodes messages. It does no I/O, so blocking and async code can both use it.
//!
//! A frame is a version byte, the lengths of its message and its payload as
//! little-endian `u32`, the message in postcard's encoding, and the raw payload.

use serde::Serialize;
use serde::de::DeserializeOwned;
use zeroize::Zeroize;

const VERSION: u8 = 1;
const HEADER_BYTES: usize = 9;
const MAX_MESSAGE_BYTES: usize = 1024 * 1024;
const MAX_PAYLOAD_BYTES: usize = crate::MAX_TASK_BYTES;

/// Why bytes are not a frame. A stream cannot recover from any of these.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// The peer speaks another version, or sent garbage.
    #[error("frame has version {0}, not {VERSION}")]
    Version(u8),
    /// A length is past its limit.
    #[error("frame {part} of {bytes} bytes is over the limit of {limit}")]
    TooLarge {
        /// `message` or `payload`.
        part: &'static str,
        /// The offending length.
        bytes: usize,
        /// The greatest length allowed.
        limit: usize,
    },
    /// The message does not parse.
    #[error("frame holds a malformed message")]
    Malformed(#[from] postcard::Error),
}

/// A message with the raw bytes that travel beside it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Frame<M> {
    /// The decoded message.
    pub message: M,
    /// An event, a result or log text; empty for most messages.
    pub payload: Vec<u8>,
}

/// Appends one frame to `out`, which an error leaves unchanged.
pub fn encode<M: Serialize>(
    message: &M,
    payload: &[u8],
    out: &mut Vec<u8>,
) -> Result<(), FrameError> {
    encode_head(message, payload.len(), out)?;
    out.extend_from_slice(payload);
    Ok(())
}

/// As [`encode`], but leaves the payload for the caller to send next, without a copy.
pub fn encode_head<M: Serialize>(
    message: &M,
    payload_len: usize,
    out: &mut Vec<u8>,
) -> Result<(), FrameError> {
    let size = postcard::experimental::serialized_size(message)?;
    let message_len = within("message", size, MAX_MESSAGE_BYTES)?;
    let payload_len = within("payload", payload_len, MAX_PAYLOAD_BYTES)?;
    // Written in place, so that no copy of a secret is left in freed memory.
    out.reserve(HEADER_BYTES + size);
    out.push(VERSION);
    out.extend_from_slice(&message_len.to_le_bytes());
    out.extend_from_slice(&payload_len.to_le_bytes());
    postcard::to_io(message, out)?;
    Ok(())
}

fn within(part: &'static str, bytes: usize, limit: usize) -> Result<u32, FrameError> {
    let length = u32::try_from(bytes).ok().filter(|_| bytes <= limit);
    length.ok_or(FrameError::TooLarge { part, bytes, limit })
}

/// Cuts a byte stream into frames of `M`, and copies a large payload only once.
///
/// A message may hold secrets, so its bytes are zeroed wherever they have been.
#[derive(Debug)]
pub struct Decoder<M> {
    /// The largest payload that is accepted. It defaults to the protocol's limit.
    pub max_payload_bytes: usize,
    buffer: Vec<u8>,
    consumed: usize,
    /// A frame whose payload is incomplete, and how many bytes it still lacks.
    arriving: Option<Box<(Frame<M>, usize)>>,
}

impl<M> Default for Decoder<M> {
    fn default() -> Self {
        Self {
            max_payload_bytes: MAX_PAYLOAD_BYTES,
            buffer: Vec::new(),
            consumed: 0,
            arriving: None,
        }
    }
}

impl<M: DeserializeOwned> Decoder<M> {
    /// The buffer's capacity between frames, so that one large payload is not held forever.
    const IDLE_CAPACITY: usize = 64 * 1024;

    /// Adds bytes read from the stream.
    pub fn feed(&mut self, mut bytes: &[u8]) {
        if let Some((frame, missing)) = self.arriving.as_deref_mut() {
            let payload;
            (payload, bytes) = bytes.split_at(bytes.len().min(*missing));
            frame.payload.extend_from_slice(payload);
            *missing -= payload.len();
        }
        let pending = self.buffer.len() - self.consumed;
        if pending > 0 && bytes.len() > self.buffer.capacity() - self.buffer.len() {
            let mut roomier = Vec::with_capacity(2 * pending + bytes.len());
            roomier.extend_from_slice(&self.buffer[self.consumed..]);
            self.discard();
            self.buffer = roomier;
        }
        self.buffer.extend_from_slice(bytes);
    }

    /// Zeroes and drops the bytes that have yet to be decoded.
    pub fn discard(&mut self) {
        self.buffer[self.consumed..].zeroize();
        self.buffer.clear();
        self.consumed = 0;
    }

    /// Takes the next whole frame, or `None` until more bytes are fed.
    pub fn next_frame(&mut self) -> Result<Option<Frame<M>>, FrameError> {
        if let Some(arriving) = &self.arriving {
            let (_, missing) = **arriving;
            return Ok(self.arriving.take_if(|_| missing == 0).map(|whole| whole.0));
        }
        match self.start_frame()? {
            Some((frame, 0)) => return Ok(Some(frame)),
            started => self.arriving = started.map(Box::new),
        }
        Ok(None)
    }

    /// Takes a message once it is whole. Also returns how many bytes its payload still lacks.
    fn start_frame(&mut self) -> Result<Option<(Frame<M>, usize)>, FrameError> {
        let pending = &self.buffer[self.consumed..];
        let Some((header, body)) = pending.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let [version, m0, m1, m2, m3, p0, p1, p2, p3] = *header;
        if version != VERSION {
            return Err(FrameError::Version(version));
        }
        let message_len = u32::from_le_bytes([m0, m1, m2, m3]) as usize;
        let payload_len = u32::from_le_bytes([p0, p1, p2, p3]) as usize;
        within("message", message_len, MAX_MESSAGE_BYTES)?;
        within("payload", payload_len, self.max_payload_bytes)?;
        let Some((message, rest)) = body.split_at_checked(message_len) else {
            return Ok(None);
        };
        // Padding is refused: with it, a peer could send far more bytes than its messages show.
        let (message, []) = postcard::take_from_bytes(message)? else {
            return Err(postcard::Error::DeserializeBadEncoding.into());
        };
        let mut frame = Frame {
            message,
            payload: Vec::with_capacity(payload_len),
        };
        let arrived = rest.len().min(payload_len);
        frame.payload.extend_from_slice(&rest[..arrived]);
        self.buffer[self.consumed + HEADER_BYTES..][..message_len].zeroize();
        self.consumed += HEADER_BYTES + message_len + arrived;
        if self.consumed == self.buffer.len() {
            self.consumed = 0;
            self.buffer.clear();
            self.buffer.shrink_to(Self::IDLE_CAPACITY);
        }
        Ok(Some((frame, payload_len - arrived)))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::GuestMessage;

    fn decode(bytes: &[u8]) -> Result<Option<Frame<GuestMessage>>, FrameError> {
        let mut decoder = Decoder::default();
        decoder.feed(bytes);
        decoder.next_frame()
    }

    #[test]
    fn an_oversized_length_is_refused_before_its_bytes_arrive() {
        let header = [VERSION, 1, 0, 0, 0, 0xff, 0xff, 0xff, 0xff];
        let error = decode(&header).unwrap_err();
        assert!(matches!(
            error,
            FrameError::TooLarge {
                part: "payload",
                ..
            }
        ));
    }

    #[test]
    fn a_padded_message_is_refused() {
        let mut bytes = Vec::new();
        encode(&GuestMessage::Log, &[], &mut bytes).unwrap();
        bytes[1] += 1;
        bytes.push(0);
        assert!(matches!(decode(&bytes), Err(FrameError::Malformed(_))));
    }

    #[test]
    fn another_version_is_refused() {
        assert!(matches!(decode(&[9; 9]), Err(FrameError::Version(9))));
    }

    #[test]
    fn a_refused_frame_writes_nothing() {
        let mut out = Vec::new();
        let payload = vec![0; MAX_PAYLOAD_BYTES + 1];
        assert!(encode(&GuestMessage::Log, &payload, &mut out).is_err());
        assert!(out.is_empty());
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn frames_survive_any_chunking(
            sent in prop::collection::vec((".*", any::<Vec<u8>>()), 0..8),
            chunk in 1usize..64,
        ) {
            let sent: Vec<_> = sent
                .into_iter()
                .map(|(text, payload)| Frame { message: GuestMessage::Fault(text), payload })
                .collect();
            let mut stream = Vec::new();
            for frame in &sent {
                encode(&frame.message, &frame.payload, &mut stream).unwrap();
            }
            let mut decoder = Decoder::default();
            let mut received = Vec::new();
            for piece in stream.chunks(chunk) {
                decoder.feed(piece);
                while let Some(frame) = decoder.next_frame().unwrap() {
                    received.push(frame);
                }
            }
            prop_assert_eq!(received, sent);
        }

        #[test]
        fn a_whole_frame_of_garbage_is_never_left_pending(message in any::<Vec<u8>>()) {
            let mut stream = vec![VERSION];
            stream.extend(u32::try_from(message.len()).unwrap().to_le_bytes());
            stream.extend([0; 4]);
            stream.extend(message);
            prop_assert!(!matches!(decode(&stream), Ok(None)));
        }
    }
}
