//! Compression and encryption of all that goes into a bucket.

use ring::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use ring::rand::{SecureRandom, SystemRandom};
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::Error;

/// The length of 128 random bits in hexadecimal.
const MIN_SECRET_BYTES: usize = 32;
const ZSTD_LEVEL: i32 = 1;

pub(crate) struct Sealer([u8; 32]);

impl Sealer {
    pub fn new(secret: &[u8]) -> Result<Self, Error> {
        match secret.trim_ascii() {
            secret if secret.len() < MIN_SECRET_BYTES => Err(Error::ShortKey(MIN_SECRET_BYTES)),
            secret => Ok(Self(blake3::derive_key("fcfaas bucket 1", secret))),
        }
    }

    /// Compresses and encrypts. Returns the ciphertext, tag and nonce, which decrypt only under
    /// `name`.
    pub fn seal(&self, name: &str, plain: &[u8]) -> Result<Vec<u8>, Error> {
        let seal = || {
            let (mut sealed, nonce) = (zstd::bulk::compress(plain, ZSTD_LEVEL).ok()?, random()?);
            let unique = Nonce::assume_unique_for_key(nonce);
            let key = self.key(name)?;
            key.seal_in_place_append_tag(unique, Aad::empty(), &mut sealed)
                .ok()?;
            sealed.extend(nonce);
            Some(sealed)
        };
        seal().ok_or(Error::Seal)
    }

    /// Decrypts and decompresses. Returns `None` for damaged data, or a wrong name or key.
    pub fn open(&self, name: &str, sealed: &[u8]) -> Option<Vec<u8>> {
        let (text, nonce) = sealed.split_last_chunk::<NONCE_LEN>()?;
        let (mut text, nonce) = (text.to_vec(), Nonce::assume_unique_for_key(*nonce));
        let key = self.key(name)?;
        let compressed = key.open_in_place(nonce, Aad::empty(), &mut text).ok()?;
        zstd::stream::decode_all(&*compressed).ok()
    }

    pub fn seal_json(&self, name: &str, value: &impl Serialize) -> Result<Vec<u8>, Error> {
        self.seal(name, &serde_json::to_vec(value).map_err(|_| Error::Seal)?)
    }

    pub fn open_json<T: DeserializeOwned>(&self, name: &str, sealed: &[u8]) -> Option<T> {
        serde_json::from_slice(&self.open(name, sealed)?).ok()
    }

    /// Derives a key for each name, so that no key is used with enough random nonces to repeat one.
    fn key(&self, name: &str) -> Option<LessSafeKey> {
        let key = blake3::keyed_hash(&self.0, name.as_bytes());
        let key = UnboundKey::new(&AES_256_GCM, key.as_bytes()).ok()?;
        Some(LessSafeKey::new(key))
    }
}

pub(super) fn random<const N: usize>() -> Option<[u8; N]> {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).ok().map(|()| bytes)
}

pub(crate) fn random_id() -> Result<String, Error> {
    let number = u64::from_ne_bytes(random().ok_or(Error::Seal)?);
    Ok(format!("{number:016x}"))
}

/// Whether `text` has the form of a [`random_id`].
pub(super) fn is_id(text: &str) -> bool {
    text.len() == 16 && text.bytes().all(|it| it.is_ascii_hexdigit())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_same_key_and_name_open_undamaged_bytes() {
        let [sealer, other] = [[b'a'; 32], [b'b'; 32]].map(|it| Sealer::new(&it).unwrap());
        let sealed = sealer.seal("name", b"a secret").unwrap();
        assert_eq!(sealer.open("name", &sealed).unwrap(), b"a secret");
        assert_ne!(sealer.seal("name", b"a secret").unwrap(), sealed);
        assert_eq!(sealer.open("other", &sealed), None);
        assert_eq!(other.open("name", &sealed), None);
        for index in 0..sealed.len() {
            let mut damaged = sealed.clone();
            damaged[index] ^= 1;
            assert_eq!(sealer.open("name", &damaged), None);
            assert_eq!(sealer.open("name", &sealed[..index]), None);
        }
    }

    #[test]
    fn a_line_ending_is_no_part_of_a_key() {
        let key = "k".repeat(32);
        let [plain, edited] = [key.clone(), key + "\r\n"].map(|it| Sealer::new(it.as_bytes()));
        assert_eq!(plain.unwrap().0, edited.unwrap().0);
        assert!(Sealer::new(b"password\n").is_err());
    }
}
