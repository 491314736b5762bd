//! The function's AWS credentials, served as a container's are.

mod endpoint;
mod key_store;

pub(crate) use self::endpoint::{ADDRESS, Endpoint};
pub(crate) use self::key_store::{KEY_VARIABLES, KeyStore};
