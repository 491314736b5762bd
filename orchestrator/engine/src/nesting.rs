//! Where a request comes from: a client, or another request.

use fcfaas_memory::budget::Lineage;

#[derive(Debug, Clone, Default)]
pub struct Nesting {
    /// How many functions stand between the request and the client that began the chain.
    pub depth: u32,
    /// Set if another request made this one.
    pub caller: Option<Lineage>,
}

impl Nesting {
    /// The nesting of a call that a request at `depth` makes.
    pub fn within(depth: u32, caller: Lineage) -> Self {
        let (depth, caller) = (depth + 1, Some(caller));
        Self { depth, caller }
    }
}
