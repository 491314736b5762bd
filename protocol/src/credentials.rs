//! The keys with which a function signs its calls to AWS.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use zeroize::Zeroize;

/// The keys of a function's role.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Credentials {
    /// Identifies the key. It is not secret.
    pub access_key_id: String,
    /// Signs requests.
    pub secret_access_key: String,
    /// Present only with temporary keys.
    pub session_token: Option<String>,
    /// When temporary keys stop working.
    pub expires: Option<SystemTime>,
}

impl Zeroize for Credentials {
    fn zeroize(&mut self) {
        self.secret_access_key.zeroize();
        self.session_token.zeroize();
    }
}

/// Leaves out the secrets.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials")
            .field("access_key_id", &self.access_key_id)
            .field("expires", &self.expires)
            .finish_non_exhaustive()
    }
}
