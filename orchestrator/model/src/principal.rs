//! The tenant or operator that a request acts for.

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
