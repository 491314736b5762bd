//! The tenant or operator that a request acts for.

use crate::catalog::DEFAULT_TENANT;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Principal {
    /// Can act for every tenant. Until an access key exists, every client is an operator.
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

    /// The tenant that owns the resources which this principal creates.
    pub fn tenant(&self) -> &str {
        match self {
            Self::Operator => DEFAULT_TENANT,
            Self::Tenant(own) => own,
        }
    }
}

/// Tells the layers that know nothing of access keys who may deploy code.
pub trait Tenancy: Send + Sync {
    /// Whether requests need a signature.
    fn has_keys(&self) -> bool;

    /// Whether `tenant` has ever had a key, so that its code may not be the operator's.
    fn is_tenant(&self, tenant: &str) -> bool;
}
