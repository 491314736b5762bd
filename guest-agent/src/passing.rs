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

/// A payload up to this size is cheaper to copy, and never fills a socket.
pub(crate) const INLINE_BYTES: usize = 32 * 1024;

/// A file in memory that never changes once it has been passed on.
#[derive(Debug)]
pub(crate) struct Parcel {
    pub file: File,
    pub len: usize,
}

impl Parcel {
    pub fn of(bytes: &[u8]) -> io::Result<Self> {
        let file = File::from(memfd_create("payload", MemfdFlags::CLOEXEC)?);
        let mut parcel = Self { file, len: 0 };
        parcel.append(bytes).map(|()| parcel)
    }

    pub fn append(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.len += bytes.len();
        self.file.write_all(bytes)
    }

    pub fn open(received: OwnedFd) -> io::Result<Self> {
        let file = File::from(received);
        let len = file
            .metadata()?
            .len()
            .try_into()
            .map_err(io::Error::other)?;
        Ok(Self { file, len })
    }
}

impl PartialEq for Parcel {
    fn eq(&self, other: &Self) -> bool {
        self.file.as_raw_fd() == other.file.as_raw_fd()
    }
}

impl Eq for Parcel {}

/// An event, where it is.
pub(crate) enum Body {
    Bytes(Vec<u8>),
    File(Parcel),
}

impl Body {
    pub fn len(&self) -> usize {
        match self {
            Self::Bytes(bytes) => bytes.len(),
            Self::File(parcel) => parcel.len,
        }
    }
}

/// Sends all of `bytes`, with the descriptor beside the first.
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
    // Or the payload would pass for an empty one.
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
