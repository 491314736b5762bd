//! Deduplicates a warm instance into patches, and wakes it again.

use std::sync::Arc;

use fcfaas_memory::budget::Reservation;
use fcfaas_model::{Context, Result};
use fcfaas_snapshots::InstanceSnapshot;
use fcfaas_vmm::backend::Saved;
use fcfaas_vmm::background::blocking;

use super::{InstanceCore, Warm};
use crate::guest::Guest;
use crate::instance_table::{Activity, InstanceState};

/// Below this size, zeroing freed memory would dirty about as many pages as it could clear.
const WORTH_A_SCRUB_BYTES: u64 = 16 << 20;
/// A guest touches new pages as it parks, and must not be paused for them.
const PARKING_BYTES: u64 = 4 << 20;

/// A stopped instance whose state has been read. Its VMM stays, in case a request comes.
pub struct Frozen {
    warm: Warm,
    room: RoomToFreeze,
}

/// An instance with no VMM.
pub struct Deduplicated {
    pub core: InstanceCore,
    snapshot: InstanceSnapshot,
}

/// The memory that is reserved for the duration of a deduplication.
pub struct RoomToFreeze {
    private_bytes: u64,
    scrubbed_bytes: u64,
    _borrowed: Arc<Reservation>,
}

impl Warm {
    /// Reserves memory for [`Self::freeze`], and marks the instance's own as about to be freed.
    /// `None` if there is too little, even without a scrub.
    pub async fn reserve_for_freeze(&mut self) -> Option<RoomToFreeze> {
        let private_bytes = self.guest.private_bytes().await;
        let function = self.core.snapshot.as_ref()?;
        let with_scrub_of = |scrubbed_bytes: u64| {
            // Room for a copy of all pages, and for the function's decoded diff.
            let needed =
                self.saving_bytes(private_bytes + scrubbed_bytes) + function.unpacked_bytes();
            let borrowed = self.reservation.budget().open();
            let has_room =
                borrowed.borrow(needed) && self.reservation.borrow(scrubbed_bytes + PARKING_BYTES);
            has_room.then_some(RoomToFreeze {
                _borrowed: borrowed,
                private_bytes,
                scrubbed_bytes,
            })
        };
        let scrub = Some(private_bytes).filter(|&bytes| bytes >= WORTH_A_SCRUB_BYTES);
        scrub.and_then(with_scrub_of).or_else(|| with_scrub_of(0))
    }

    /// Stops the guest. The returned future makes the patches; dropping it cancels the work.
    pub async fn freeze(
        mut self,
        room: RoomToFreeze,
    ) -> Result<(Frozen, impl Future<Output = Result<InstanceSnapshot>>)> {
        let function = self.core.snapshot.clone().context("there is no snapshot")?;
        self.core.row.set_activity(Activity::Deduplicating);
        self.guest.scrub(room.scrubbed_bytes)?;
        let saved = self.save().await?;
        let frozen = Frozen { warm: self, room };
        Ok((frozen, InstanceSnapshot::encode(function, saved)))
    }

    /// The memory that [`Self::save`] takes.
    pub(super) fn saving_bytes(&self, private_bytes: u64) -> u64 {
        let inherited = self.fork_memory.as_ref();
        private_bytes + inherited.map_or(0, |it| private_bytes + it.bytes())
    }

    /// Stops the guest, and reads every page that differs from its function's snapshot.
    pub(super) async fn save(&mut self) -> Result<Saved> {
        let mut saved = self.guest.save().await?;
        let Some(fork_memory) = self.fork_memory.clone() else {
            return Ok(saved);
        };
        blocking(move || {
            saved.pages = fork_memory.merged_with(&saved.pages);
            Ok(saved)
        })
        .await
    }

    pub(super) async fn carry_on(mut self) -> Result<Self> {
        self.guest.carry_on().await?;
        self.reservation.unmark_freeing();
        self.guest
            .hold_to(&self.reservation, self.core.deployment.watcher());
        self.welcome().await
    }
}

impl Frozen {
    pub async fn thaw(self) -> Result<Warm> {
        self.warm.carry_on().await
    }

    /// Swaps the guest for its patches. The caller must end the returned guest.
    pub fn replace_with(self, snapshot: InstanceSnapshot) -> (Deduplicated, Guest) {
        let Warm {
            mut core,
            mut guest,
            ..
        } = self.warm;
        core.network = guest
            .detach_network()
            .filter(|_| core.may_hold_connections());
        core.row.update(|row| {
            (row.gauge, row.reservation) = Default::default();
            row.info.state = InstanceState::Deduplicated;
            row.info.activity = Activity::Ready;
            row.info.private_bytes = self.room.private_bytes;
            row.info.stored_bytes = snapshot.stored_bytes();
        });
        (Deduplicated { core, snapshot }, guest)
    }
}

impl Deduplicated {
    pub fn stored_bytes(&self) -> u64 {
        self.snapshot.stored_bytes()
    }

    pub fn waking_bytes(&self) -> u64 {
        self.core.deployment.footprint.usual_bytes() + self.snapshot.loading_bytes()
    }

    /// `reservation` must cover [`Self::waking_bytes`].
    pub async fn wake(self, reservation: Arc<Reservation>) -> Result<Warm> {
        let Self { core, snapshot } = self;
        core.row.set_activity(Activity::Waking);
        let vm = snapshot.load(&core.id, &reservation).await?;
        // Wait for the guest to answer, so that the request can go to a clone if waking fails.
        let warm = Warm::resume(core, vm.machine, reservation).await?;
        warm.welcome().await
    }
}
