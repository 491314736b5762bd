//! An idle instance, as patches against its function's snapshot.

use std::sync::Arc;

use anyhow::Result;
use fcfaas_dedup::{Cataloged, Image, PAGE_SIZE, Parent, delta};

use super::FunctionSnapshot;
use crate::backend::Saved;
use crate::blocking;
use crate::guest::Guest;
use crate::logs::FunctionLog;

pub struct InstanceSnapshot {
    function: Arc<FunctionSnapshot>,
    /// A delta on the function's.
    device_state: Vec<u8>,
    image: Image,
    /// The guest pages that the instance did not share while it ran.
    pub private_bytes: u64,
}

impl InstanceSnapshot {
    /// Saves `guest` and ends its VMM.
    pub async fn take(function: Arc<FunctionSnapshot>, mut guest: Guest) -> Result<Self> {
        let Saved {
            device_state,
            pages,
        } = guest.save().await?;
        let encoded = blocking(move || {
            let registry = Some(&function.workshop.instance_pages);
            let memory = function.memory()?;
            let catalog = &function.catalog(&memory)?;
            let encode = |parent: &dyn Parent| {
                Image::encode(&pages, &Cataloged { parent, catalog }, registry)
            };
            Ok(Self {
                image: memory.as_parent(encode),
                device_state: delta::encode(&device_state, &function.device_state()?),
                private_bytes: (pages.len() * PAGE_SIZE) as u64,
                function,
            })
        });
        tokio::join!(encoded, guest.end()).0
    }

    /// Patches, index and device state.
    pub fn stored_bytes(&self) -> u64 {
        (size_of::<Self>() + self.image.stored_bytes() + self.device_state.capacity()) as u64
    }

    pub async fn wake(self, id: &str, log: &FunctionLog) -> Result<Guest> {
        let function = self.function.clone();
        let decode = move || {
            let memory = self.function.memory()?;
            let pages = memory.as_parent(|parent| self.image.decode(parent))?;
            let device_state = delta::decode(&self.device_state, &self.function.device_state()?)?;
            Ok((memory, pages, device_state))
        };
        let (memory, pages, device_state) = blocking(decode).await?;
        function
            .restore(id, log, memory, Some(pages), device_state)
            .await
    }
}
