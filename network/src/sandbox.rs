//! The sandbox that owns a flow.

use std::sync::Arc;

use fcfaas_protocol::network::Station;

use crate::function::Function;
use crate::instance::Instance;
use crate::packet::Ends;
use crate::port::FrameWriter;

/// A station, or the whole guest if its link is not shared.
pub(crate) struct Sandbox {
    pub(crate) instance: Arc<Instance>,
    pub(crate) function: Arc<Function>,
    pub(crate) writer: FrameWriter,
}

/// Identifies a flow within one instance.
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
            writer: FrameWriter::new(instance.port.clone(), station),
        })
    }

    pub(crate) fn key(&self, ends: Ends) -> FlowKey {
        let station = self.writer.station;
        FlowKey { station, ends }
    }
}
