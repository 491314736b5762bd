//! A function or a workflow, ready for a guest to load.

use bytes::Bytes;
use fcfaas_protocol::FunctionSpec;
use fcfaas_protocol::workflow::{Capacity, Member};
use fcfaas_vmm::backend::GuestSpec;

/// Everything needed to start a function or a workflow without a snapshot.
#[derive(Clone)]
pub struct Program {
    pub spec: Spec,
    pub guest_spec: GuestSpec,
    /// The size of the unpacked code.
    pub code_bytes: u64,
}

#[derive(Clone)]
pub enum Spec {
    Function(Box<FunctionSpec>),
    Workflow {
        definition: Bytes,
        members: Vec<Member>,
        capacity: Capacity,
    },
}

impl Spec {
    pub fn functions(&mut self) -> Vec<&mut FunctionSpec> {
        match self {
            Self::Function(spec) => vec![spec],
            Self::Workflow { members, .. } => members.iter_mut().map(|it| &mut it.spec).collect(),
        }
    }
}
