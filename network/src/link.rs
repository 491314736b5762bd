//! The descriptor that carries a guest's frames.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;

use socket2::SockRef;
use tokio::runtime::Handle;

/// The size of the kernel's queue in each direction: enough for several flows' whole windows.
pub(crate) const QUEUE_BYTES: usize = 4 << 20;

/// The daemon's end of a guest's interface. If the other end dies, frames just stop arriving.
#[derive(Debug, Clone)]
pub struct Link(Arc<Descriptor>);

impl Link {
    /// Makes a link, and the close-on-exec descriptor for QEMU's `-netdev socket,id=n,fd=N`.
    pub fn for_qemu() -> io::Result<(Link, OwnedFd)> {
        let (ours, theirs) = UnixDatagram::pair()?;
        for end in [&ours, &theirs] {
            end.set_nonblocking(true)?;
            SockRef::from(end).set_send_buffer_size(QUEUE_BYTES)?;
        }
        Ok((Self::new(ours.into()), theirs.into()))
    }

    /// Each read or write of `fd` must be one Ethernet frame, and must not block.
    pub(crate) fn new(fd: OwnedFd) -> Self {
        Self(Arc::new(Descriptor(Some(fd))))
    }

    pub(crate) fn read(&self, frame: &mut [u8]) -> io::Result<usize> {
        Ok(rustix::io::read(self.fd()?, frame)?)
    }

    /// Writes a frame, or returns false if the link is full. A dead link drops it and returns true.
    pub(crate) fn offer(&self, frame: &[u8]) -> bool {
        let written = self.fd().and_then(|fd| rustix::io::write(fd, frame));
        written != Err(rustix::io::Errno::AGAIN)
    }

    fn fd(&self) -> rustix::io::Result<&OwnedFd> {
        self.0.0.as_ref().ok_or(rustix::io::Errno::BADF)
    }
}

impl AsRawFd for Link {
    fn as_raw_fd(&self) -> RawFd {
        self.fd().map_or(-1, AsRawFd::as_raw_fd)
    }
}

#[derive(Debug)]
struct Descriptor(Option<OwnedFd>);

impl Drop for Descriptor {
    fn drop(&mut self) {
        // Closing a tap or a packet socket waits for RCU, which takes many milliseconds.
        if let Ok(runtime) = Handle::try_current() {
            let fd = self.0.take();
            runtime.spawn_blocking(|| drop(fd));
        }
    }
}
