//! An idle instance, as patches against its function's snapshot.

use std::sync::Arc;

use fcfaas_dedup::{Cataloged, Image, PAGE_SIZE, delta};
use fcfaas_memory::budget::Reservation;
use fcfaas_model::{Context, Result};
use fcfaas_vmm::backend::Saved;
use fcfaas_vmm::background::at_low_priority;
use tokio_util::sync::CancellationToken;

use crate::memory::Own;
use crate::{FunctionSnapshot, Paused};

pub struct InstanceSnapshot {
    function: Arc<FunctionSnapshot>,
    /// A delta on the function's device state.
    device_state: Vec<u8>,
    image: Image,
}

impl InstanceSnapshot {
    /// Makes patches at low priority. Dropping the future stops the work.
    pub async fn encode(function: Arc<FunctionSnapshot>, saved: Saved) -> Result<Self> {
        let dropped = CancellationToken::new();
        let _guard = dropped.clone().drop_guard();
        at_low_priority(move || {
            let registry = Some(&function.tenant.instance_pages);
            let memory = function.memory()?;
            let catalog = &function.catalog(&memory)?;
            let parent = Cataloged {
                parent: &memory,
                catalog,
            };
            let image =
                Image::try_encode(&saved.pages, &parent, registry, &|| dropped.is_cancelled());
            Ok(Self {
                image: image.context("it was called off")?,
                device_state: delta::encode(&saved.device_state, &function.device_state()?),
                function,
            })
        })
        .await
    }

    /// The size of the patches, their index and the device state.
    pub fn stored_bytes(&self) -> u64 {
        (size_of::<Self>() + self.image.stored_bytes() + self.device_state.capacity()) as u64
    }

    /// The memory that [`Self::load`] takes, besides a new VM's usual size.
    pub fn loading_bytes(&self) -> u64 {
        let decoded = self.image.page_count() * PAGE_SIZE;
        self.function.loading_bytes(decoded as u64)
    }

    pub async fn load(self, id: &str, reservation: &Arc<Reservation>) -> Result<Paused> {
        let (function, own) = (self.function, Own::Patches(self.image));
        let device_state = delta::decode(&self.device_state, &function.device_state()?)?;
        function.load_with(id, reservation, device_state, own).await
    }
}
