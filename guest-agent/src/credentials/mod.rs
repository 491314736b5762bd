//! The function's AWS credentials, served as a container's are.

mod endpoint;
mod vault;

pub(crate) use self::endpoint::{ADDRESS, Endpoint};
pub(crate) use self::vault::{KEY_VARIABLES, Vault};
