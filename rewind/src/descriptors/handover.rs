//! Passes open files into the stopped process, such as those that it closed.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, RawFd};

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use syscalls::Sysno;

use crate::error::{Result, Step, irreversible};
use crate::injector::{Injector, int};

const STEP: &str = "pass a descriptor to the process";
const CONTROL_HEADER_BYTES: usize = size_of::<libc::cmsghdr>();
const CONTROL_BYTES: usize = CONTROL_HEADER_BYTES + 8;

/// Installs each file under its number. No descriptor above `highest` is open.
pub(crate) fn install(
    files: &[(RawFd, BorrowedFd<'_>)],
    highest: RawFd,
    injector: &mut Injector,
) -> Result<()> {
    let mut batch = injector.batch();
    let pair = batch.data(&[0; 8]);
    let args = [int(libc::AF_UNIX), int(libc::SOCK_DGRAM), 0, pair];
    batch.call(STEP, Sysno::socketpair, &args);
    let output = injector.run(&batch)?;
    let [receiver, sender] = [pair, pair + 4].map(|end| RawFd::from_ne_bytes(output.bytes(end)));
    let ours = super::duplicate(injector.pid, sender)?;

    // Move the receiving end away, as the pair may have taken numbers that are to be filled.
    let receiver_copy = int(highest + 3);
    let mut batch = injector.batch();
    batch.call(STEP, Sysno::dup2, &[int(receiver), receiver_copy]);
    batch.call(STEP, Sysno::close, &[int(receiver)]);
    batch.call(STEP, Sysno::close, &[int(sender)]);
    for &(number, file) in files {
        send(&ours, file).step(STEP)?;
        let control = batch.data(&[0; CONTROL_BYTES]);
        let message = batch.words(&[0, 0, 0, 0, control, CONTROL_BYTES, 0]);
        let args = [receiver_copy, message, int(libc::MSG_DONTWAIT)];
        batch.call(STEP, Sysno::recvmsg, &args);
        let output = injector.run(&batch)?;
        if output.bytes(control) == [0; 8] {
            irreversible!("the process has no room for descriptor {number}");
        }
        let arrived = RawFd::from_ne_bytes(output.bytes(control + CONTROL_HEADER_BYTES));
        batch = injector.batch();
        if arrived != number {
            batch.call(STEP, Sysno::dup2, &[int(arrived), int(number)]);
            batch.call(STEP, Sysno::close, &[int(arrived)]);
        }
    }
    batch.call(STEP, Sysno::close, &[receiver_copy]);
    injector.run(&batch).map(drop)
}

fn send(socket: impl std::os::fd::AsFd, file: BorrowedFd<'_>) -> rustix::io::Result<usize> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    let files = [file];
    control.push(SendAncillaryMessage::ScmRights(&files));
    let one_byte = [IoSlice::new(&[0])];
    sendmsg(socket, &one_byte, &mut control, SendFlags::DONTWAIT)
}
