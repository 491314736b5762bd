//! Large payloads between the agents of one guest. They pass as files, so that one which is
//! only handed on is never copied.

use std::fs::File;
use std::io::{self, IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::io::retry_on_intr;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};

/// The largest payload that is sent inline. It is cheaper to copy, and never fills a socket.
pub(crate) const INLINE_BYTES: usize = 32 * 1024;

/// A file in memory that never changes once it has been passed on.
#[derive(Debug)]
pub(crate) struct MemoryFile {
    pub file: File,
    pub len: usize,
}

impl MemoryFile {
    pub fn of(bytes: &[u8]) -> io::Result<Self> {
        let file = File::from(memfd_create("payload", MemfdFlags::CLOEXEC)?);
        let mut memfd = Self { file, len: 0 };
        memfd.append(bytes).map(|()| memfd)
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.len += bytes.len();
        self.file.write_all(bytes)
    }

    pub fn open(received: OwnedFd) -> io::Result<Self> {
        let file = File::from(received);
        let len = usize::try_from(file.metadata()?.len()).map_err(io::Error::other)?;
        Ok(Self { file, len })
    }
}

impl PartialEq for MemoryFile {
    fn eq(&self, other: &Self) -> bool {
        self.file.as_raw_fd() == other.file.as_raw_fd()
    }
}

impl Eq for MemoryFile {}

/// An event or a result, in a buffer or in a file.
pub(crate) enum Body {
    Bytes(Vec<u8>),
    File(MemoryFile),
}

impl Body {
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(memfd) => memfd.len,
        }
    }
}

/// Sends all of `bytes`, with the descriptor attached to the first byte.
pub(crate) fn send(
    socket: impl AsFd,
    mut bytes: &[u8],
    attached: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if attached.is_some() {
        control.push(SendAncillaryMessage::ScmRights(attached.as_slice()));
    }
    while !bytes.is_empty() {
        let slices = [IoSlice::new(bytes)];
        let sent =
            retry_on_intr(|| net::sendmsg(&socket, &slices, &mut control, SendFlags::NOSIGNAL))?;
        bytes = &bytes[sent..];
        control.clear();
    }
    Ok(())
}

/// Reads once. A descriptor that comes with the bytes goes into `attached`.
pub(crate) fn receive(
    socket: impl AsFd,
    buffer: &mut [u8],
    attached: &mut Option<OwnedFd>,
) -> io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let mut slices = [IoSliceMut::new(buffer)];
    let received = retry_on_intr(|| {
        net::recvmsg(&socket, &mut slices, &mut control, RecvFlags::CMSG_CLOEXEC)
    })?;
    // The descriptor was lost, so the payload would otherwise be taken for an empty one.
    if received.flags.contains(net::ReturnFlags::CTRUNC) {
        return Err(rustix::io::Errno::MFILE.into());
    }
    for message in control.drain() {
        if let RecvAncillaryMessage::ScmRights(mut descriptors) = message {
            *attached = descriptors.next();
        }
    }
    Ok(received.bytes)
}
