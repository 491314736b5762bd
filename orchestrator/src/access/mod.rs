//! Who may call the API, and what functions may call AWS as.

mod keys;
mod roles;
pub mod signature;
mod watched;

pub use keys::{AccessKey, KEY_PREFIX, KeyFile, Keys};
pub use roles::{Role, RoleConfig, Roles};

use crate::catalog::DEFAULT_TENANT;

/// Whom a request acts for.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Principal {
    /// Sees every tenant's things. Until there are keys, every caller is this.
    Operator,
    Tenant(String),
}

impl Principal {
    pub fn sees(&self, tenant: &str) -> bool {
        match self {
            Self::Operator => true,
            Self::Tenant(own) => own == tenant,
        }
    }

    /// Whose its new things are.
    pub fn tenant(&self) -> &str {
        match self {
            Self::Operator => DEFAULT_TENANT,
            Self::Tenant(own) => own,
        }
    }
}
