//! The pages that one tenant's snapshots share. No page is shared between tenants.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use fcfaas_dedup::Registry;
use parking_lot::Mutex;

pub(crate) struct Tenant {
    pub name: String,
    pub function_pages: Arc<Registry>,
    /// Lookups here also find `function_pages`, but never the reverse, so that no stored snapshot
    /// can take an instance's page to the disk.
    pub instance_pages: Registry,
}

/// The tenants that have a snapshot in memory.
#[derive(Default)]
pub(crate) struct Tenants(Mutex<HashMap<String, Weak<Tenant>>>);

impl Tenants {
    pub fn named(&self, name: &str) -> Arc<Tenant> {
        let mut tenants = self.0.lock();
        if let Some(tenant) = tenants.get(name).and_then(Weak::upgrade) {
            return tenant;
        }
        let function_pages = Arc::<Registry>::default();
        let tenant = Arc::new(Tenant {
            name: name.to_owned(),
            instance_pages: Registry::over(function_pages.clone()),
            function_pages,
        });
        tenants.retain(|_, tenant| tenant.strong_count() > 0);
        tenants.insert(name.to_owned(), Arc::downgrade(&tenant));
        tenant
    }
}
