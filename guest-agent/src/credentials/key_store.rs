//! The one copy of the credentials that the agent keeps.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, IoSlice, Write};
use std::time::{Duration, SystemTime};

use fcfaas_protocol::Credentials;
use zeroize::Zeroizing;

use crate::calendar;

/// How long served keys claim to last: so short that an SDK asks again before each call, and waits
/// for the answer. JavaScript's SDK waits only in the last minute, and Rust's asks only in the last
/// 5 to 10 seconds.
const CLAIMED_LIFETIME: Duration = Duration::from_secs(5);
/// The most bytes that JSON's escaping can make of one byte.
const ESCAPE_BYTES: usize = r"\u0000".len();

pub(crate) const KEY_VARIABLES: [&str; 3] = [
    "AWS_ACCESS_KEY_ID",
    "AWS_SECRET_ACCESS_KEY",
    "AWS_SESSION_TOKEN",
];

/// Holds the keys, and zeroes them when they are replaced or dropped.
#[derive(Default)]
pub(crate) struct KeyStore(Option<Held>);

struct Held {
    /// The members of a JSON object, each followed by a comma.
    members: Zeroizing<Vec<u8>>,
    /// The [`KEY_VARIABLES`], each as `NAME=value`.
    variables: [Zeroizing<Vec<u8>>; 3],
    key_id: String,
    fingerprint: u64,
    expires: Option<SystemTime>,
}

impl KeyStore {
    pub fn store(&mut self, credentials: Credentials) -> io::Result<()> {
        let fields = [
            ("AccessKeyId", credentials.access_key_id),
            ("SecretAccessKey", credentials.secret_access_key),
            // The SDKs require a token, and sign without it if it is empty.
            ("Token", credentials.session_token.unwrap_or_default()),
        ]
        .map(|(name, value)| (name, Zeroizing::new(value)));
        // Allocate once, as growing the buffer would leave a copy in freed memory.
        let bytes = fields.iter().map(|(name, value)| name.len() + value.len());
        let mut members = Zeroizing::new(Vec::with_capacity(ESCAPE_BYTES * bytes.sum::<usize>()));
        for (name, value) in &fields {
            write!(members, "\"{name}\":")?;
            serde_json::to_writer(&mut *members, value.as_str())?;
            members.push(b',');
        }
        let variables = std::array::from_fn(|index| {
            let parts = [KEY_VARIABLES[index], "=", &fields[index].1];
            Zeroizing::new(parts.concat().into_bytes())
        });
        let mut hasher = DefaultHasher::new();
        members.hash(&mut hasher);
        self.0 = Some(Held {
            members,
            variables,
            key_id: fields[0].1.to_string(),
            fingerprint: hasher.finish(),
            expires: credentials.expires,
        });
        Ok(())
    }

    pub fn forget(&mut self) {
        self.0 = None;
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    pub fn key_id(&self) -> Option<String> {
        self.0.as_ref().map(|held| held.key_id.clone())
    }

    /// A hash that changes when the keys do.
    pub fn fingerprint(&self) -> Option<u64> {
        self.0.as_ref().map(|held| held.fingerprint)
    }

    /// The [`KEY_VARIABLES`], each as `NAME=value`.
    pub fn variables(&self) -> impl Iterator<Item = Zeroizing<Vec<u8>>> {
        self.0.iter().flat_map(|held| held.variables.clone())
    }

    /// The earlier of `limit` and the keys' expiry.
    pub fn expiry_within(&self, limit: SystemTime) -> SystemTime {
        let expires = self.0.as_ref().and_then(|held| held.expires);
        expires.map_or(limit, |it| it.min(limit))
    }

    /// Writes an HTTP response, in one call and without copying the secrets.
    pub(super) fn answer(&self, mut client: impl Write) -> io::Result<usize> {
        let (status, members, last) = match &self.0 {
            Some(held) => {
                let limit = SystemTime::now() + CLAIMED_LIFETIME;
                let end = calendar::timestamp(self.expiry_within(limit));
                let expiration = format!(r#""Expiration":"{end}"}}"#);
                ("200 OK", &held.members[..], expiration)
            }
            None => {
                let error = r#""Code":"NotFound","Message":"the function has no credentials"}"#;
                ("404 Not Found", &[][..], error.to_owned())
            }
        };
        let length = 1 + members.len() + last.len();
        let head = format!(
            "HTTP/1.1 {status}\r\nContent-Type: application/json\r\n\
             Content-Length: {length}\r\nConnection: close\r\n\r\n{{"
        );
        client.write_vectored(&[head.as_bytes(), members, last.as_bytes()].map(IoSlice::new))
    }
}
