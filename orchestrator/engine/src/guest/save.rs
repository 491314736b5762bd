//! Stops a guest to read its state, and resumes it.

use fcfaas_model::Result;
use fcfaas_network::Gateway;
use fcfaas_protocol::{GuestMessage, HostMessage};
use fcfaas_vmm::backend::Saved;
use futures_util::future::OptionFuture;

use super::{Channel, Guest};

impl Guest {
    /// Has up to `bytes` of freed memory zeroed before the next [`Self::save`].
    pub fn scrub(&mut self, bytes: u64) -> Result<()> {
        self.channel.queue(&HostMessage::Scrub { bytes })
    }

    /// Stops the guest and reads its state.
    pub async fn save(&mut self) -> Result<Saved> {
        self.park().await?;
        self.save_parked().await
    }

    /// Stops all function code, and resets TCP connections, which clones could not share.
    /// [`Self::save_parked`] must follow.
    pub async fn park_disconnected(&mut self) -> Result<()> {
        self.park().await?;
        OptionFuture::from(self.gateway().map(Gateway::reset_all)).await;
        Ok(())
    }

    async fn park(&mut self) -> Result<()> {
        self.channel.queue(&HostMessage::Park)?;
        self.output_bytes_left = None;
        let limit = self.patience();
        self.wait("park the guest", limit, |frame| match frame.message {
            GuestMessage::Welcome => Ok(None),
            GuestMessage::Parked => Ok(Some(())),
            other => Err(other),
        })
        .await
    }

    pub async fn save_parked(&mut self) -> Result<Saved> {
        self.disconnect().await;
        // A VMM that the watcher had paused could not be saved.
        self.watch = None;
        self.machine.save().await
    }

    /// Resumes a guest that has just been saved. [`Self::hold_to`] must follow.
    pub async fn carry_on(&mut self) -> Result<()> {
        if let Some(stream) = self.machine.resume().await? {
            self.channel = Channel::new(stream)?;
        }
        self.say_hello()?;
        self.connect()
    }
}
