//! Whom a flow belongs to.

use std::sync::Arc;

use fcfaas_protocol::network::Station;

use crate::function::Function;
use crate::instance::Instance;
use crate::packet::Ends;
use crate::port::Outlet;

/// A station, or the whole guest if its link is not shared.
pub(crate) struct Sandbox {
    pub(crate) instance: Arc<Instance>,
    pub(crate) function: Arc<Function>,
    pub(crate) outlet: Outlet,
}

/// Tells one of an instance's flows from the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct FlowKey {
    pub(crate) station: Option<Station>,
    pub(crate) ends: Ends,
}

impl Sandbox {
    pub(crate) fn new(
        instance: &Arc<Instance>,
        function: Arc<Function>,
        station: Option<Station>,
    ) -> Arc<Self> {
        Arc::new(Self {
            instance: instance.clone(),
            function,
            outlet: Outlet::new(instance.port.clone(), station),
        })
    }

    pub(crate) fn key(&self, ends: Ends) -> FlowKey {
        let station = self.outlet.station;
        FlowKey { station, ends }
    }
}
