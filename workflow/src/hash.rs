//! The digests of `States.Hash` and `$hash`.

use sha2::Digest;

#[derive(Debug, thiserror::Error)]
#[error("the algorithm must be MD5, SHA-1, SHA-256, SHA-384 or SHA-512")]
pub struct UnknownAlgorithm;

pub fn hex_digest(algorithm: &str, text: &str) -> Result<String, UnknownAlgorithm> {
    Ok(match algorithm {
        "MD5" => hex::encode(md5::Md5::digest(text)),
        "SHA-1" => hex::encode(sha1::Sha1::digest(text)),
        "SHA-256" => hex::encode(sha2::Sha256::digest(text)),
        "SHA-384" => hex::encode(sha2::Sha384::digest(text)),
        "SHA-512" => hex::encode(sha2::Sha512::digest(text)),
        _ => return Err(UnknownAlgorithm),
    })
}
