//! The sandboxes that have been heard on a shared link.

use std::collections::HashMap;
use std::sync::Arc;

use fcfaas_protocol::network::Station;

use crate::function::Function;
use crate::instance::Instance;
use crate::sandbox::Sandbox;

/// Each keeps its place for the gateway's life.
const MAX_STATIONS: usize = 256;

pub(crate) struct Stations {
    /// By [`Station::function`]. None for one whose network is off.
    functions: Vec<Option<Arc<Function>>>,
    heard: HashMap<Station, Arc<Sandbox>>,
}

impl Stations {
    pub(crate) fn new(functions: Vec<Option<Arc<Function>>>) -> Self {
        let heard = HashMap::new();
        Self { functions, heard }
    }

    pub(crate) fn functions(&self) -> impl Iterator<Item = &Arc<Function>> {
        self.functions.iter().flatten()
    }

    pub(crate) fn get(&self, station: Station) -> Option<&Arc<Sandbox>> {
        self.heard.get(&station)
    }

    /// Adds a new station, unless its function has no network or there are too many.
    pub(crate) fn admit(
        &mut self,
        instance: &Arc<Instance>,
        station: Station,
    ) -> Option<&Arc<Sandbox>> {
        let function = self
            .functions
            .get(usize::from(station.function))?
            .as_ref()?;
        if self.heard.len() >= MAX_STATIONS {
            function.report(format!(
                "all traffic: the instance has {MAX_STATIONS} sandboxes on its network"
            ));
            return None;
        }
        let sandbox = || Sandbox::new(instance, function.clone(), Some(station));
        Some(self.heard.entry(station).or_insert_with(sandbox))
    }
}
