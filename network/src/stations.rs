//! The sandboxes that have sent frames on a shared link.

use std::collections::HashMap;
use std::sync::Arc;

use fcfaas_protocol::network::Station;

use crate::function::Function;
use crate::instance::Instance;
use crate::sandbox::Sandbox;

/// The most stations in a gateway's life, as none is ever removed.
const MAX_STATIONS: usize = 256;

pub(crate) struct Stations {
    /// Indexed by [`Station::function`], with `None` for a function whose network is off.
    functions: Vec<Option<Arc<Function>>>,
    known: HashMap<Station, Arc<Sandbox>>,
}

impl Stations {
    pub(crate) fn new(functions: Vec<Option<Arc<Function>>>) -> Self {
        let known = HashMap::new();
        Self { functions, known }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions.iter().flatten()
    }

    pub(crate) fn get(&self, station: Station) -> Option<&Arc<Sandbox>> {
        self.known.get(&station)
    }

    /// Adds a new station, unless its function has no network or there are too many.
    pub(crate) fn admit(
        &mut self,
        instance: &Arc<Instance>,
        station: Station,
    ) -> Option<&Arc<Sandbox>> {
        let index = usize::from(station.function);
        let function = self.functions.get(index)?.as_ref()?;
        if self.known.len() >= MAX_STATIONS {
            function.report(format!(
                "all traffic: the instance has {MAX_STATIONS} sandboxes on its network"
            ));
            return None;
        }
        let sandbox = || Sandbox::new(instance, function.clone(), Some(station));
        Some(self.known.entry(station).or_insert_with(sandbox))
    }
}
