//! Other AWS services, as a tenant's role may call them.

use std::sync::Arc;

use fcfaas_aws::Aws;
use fcfaas_engine::launcher::Launcher;
use fcfaas_model::error::Rejected;
use fcfaas_protocol::Credentials;

pub struct Services {
    pub aws: Aws,
    pub(crate) launcher: Arc<Launcher>,
}

impl Services {
    pub fn keys_of(&self, tenant: &str, role: Option<&str>) -> Result<Arc<Credentials>, Rejected> {
        let keys = self.launcher.network.credentials_of(tenant, role);
        keys.ok_or_else(|| match role {
            Some(role) => Rejected(format!(
                "the operator has given the role {role:.256} no credentials; see [[roles]]"
            )),
            None => Rejected::because("the function has no role, and so no credentials"),
        })
    }
}
