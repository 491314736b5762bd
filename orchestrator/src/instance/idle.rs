//! From a warm instance to patches, and back.

use std::sync::Arc;

use anyhow::{Context, Result};

use super::{Identity, Warm};
use crate::backend::Saved;
use crate::background::blocking;
use crate::budget::Charge;
use crate::guest::Guest;
use crate::roster::{Activity, InstanceState};
use crate::snapshot::InstanceSnapshot;

/// Below this, a scrub would write about as many new pages as it could clear.
const WORTH_A_SCRUB_BYTES: u64 = 16 << 20;

/// An instance whose state has been read. Its VMM waits, in case a request comes.
pub struct Frozen {
    warm: Warm,
    private_bytes: u64,
    /// For the copy of its pages.
    _borrowed: Arc<Charge>,
}

/// An instance with no VMM.
pub struct Deduplicated {
    pub identity: Identity,
    snapshot: InstanceSnapshot,
}

impl Warm {
    /// Stops the guest. The future makes its patches, until it is dropped.
    pub async fn freeze(
        mut self,
    ) -> Result<(Frozen, impl Future<Output = Result<InstanceSnapshot>>)> {
        let function = self
            .identity
            .snapshot
            .clone()
            .context("there is no snapshot")?;
        self.identity.row.set_activity(Activity::Deduplicating);
        let private_bytes = self.guest.private_bytes().await;
        let scrubbed = if private_bytes >= WORTH_A_SCRUB_BYTES {
            private_bytes
        } else {
            0
        };
        // The scrub's pages, and a copy of all; and its function's, if they must be decoded.
        let needed = self.saving_bytes(private_bytes + scrubbed) + scrubbed + function.diff_bytes();
        let held = self.guest.machine.held_bytes().unwrap_or(u64::MAX);
        let unused = self.charge.bytes().saturating_sub(held);
        let borrowed = (self.identity.deployment.workshop.ledger)
            .borrow(needed.saturating_sub(unused))
            .context("the memory budget has no room to deduplicate it")?;
        self.guest.scrub(scrubbed)?;
        let saved = self.save().await?;
        let frozen = Frozen {
            warm: self,
            private_bytes,
            _borrowed: borrowed,
        };
        Ok((frozen, InstanceSnapshot::encode(function, saved)))
    }

    /// The memory that [`Self::save`] takes.
    pub(super) fn saving_bytes(&self, private_bytes: u64) -> u64 {
        let inherited = self.inheritance.as_ref();
        private_bytes + inherited.map_or(0, |it| private_bytes + it.bytes())
    }

    /// Stops the guest, and reads all in which it differs from its function's snapshot.
    pub(super) async fn save(&mut self) -> Result<Saved> {
        let mut saved = self.guest.save().await?;
        let Some(inheritance) = self.inheritance.clone() else {
            return Ok(saved);
        };
        blocking(move || {
            saved.pages = inheritance.beneath(&saved.pages);
            Ok(saved)
        })
        .await
    }

    /// Lets a saved guest run on.
    pub(super) async fn carry_on(mut self) -> Result<Self> {
        self.guest.carry_on().await?;
        self.welcome().await
    }
}

impl Frozen {
    pub async fn thaw(self) -> Result<Warm> {
        self.warm.carry_on().await
    }

    /// The guest is of no more use, and the caller's to end.
    pub fn replace_with(self, snapshot: InstanceSnapshot) -> (Deduplicated, Guest) {
        let Warm {
            identity, guest, ..
        } = self.warm;
        identity.row.update(|row| {
            row.gauge = None;
            row.info.state = InstanceState::Deduplicated;
            row.info.activity = Activity::Ready;
            row.info.private_bytes = self.private_bytes;
            row.info.stored_bytes = snapshot.stored_bytes();
        });
        (Deduplicated { identity, snapshot }, guest)
    }
}

impl Deduplicated {
    pub fn stored_bytes(&self) -> u64 {
        self.snapshot.stored_bytes()
    }

    /// `charge` must cover a running guest.
    pub async fn wake(self, charge: Arc<Charge>) -> Result<Warm> {
        let Self { identity, snapshot } = self;
        identity.row.set_activity(Activity::Waking);
        let vm = snapshot.load(&identity.id).await?;
        // Until the guest has shown life, its request can still go to a clone.
        Warm::resume(identity, vm.machine, charge)
            .await?
            .welcome()
            .await
    }
}
