//! Stands in for a VMM: copies frames between a guest's tap and a link.
#![allow(unsafe_code)]

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, JoinHandle};

use fcfaas_network::{Link, Namespace, TAP_NAME};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::world::{Place, ip};

const NOBODY: u32 = 65_534;
const VNET_HEADER: usize = 10;

fn open_tap(name: &str, offloads: bool, as_nobody: bool) -> File {
    let tap = File::options()
        .read(true)
        .write(true)
        .open("/dev/net/tun")
        .unwrap();
    if as_nobody {
        rustix::thread::set_thread_uid(rustix::thread::Uid::from_raw(NOBODY)).unwrap();
    }
    let flags = u16::try_from(libc::IFF_TAP | libc::IFF_NO_PI | libc::IFF_VNET_HDR).unwrap();
    let mut request = [0; size_of::<libc::ifreq>()];
    request[..name.len()].copy_from_slice(name.as_bytes());
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    // SAFETY: the kernel touches one `ifreq`, which is the size of the array.
    while unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) } < 0 {
        // Another test's child may hold the tap between its `fork` and its `exec`.
        let error = std::io::Error::last_os_error();
        assert_eq!(error.raw_os_error(), Some(libc::EBUSY));
        thread::yield_now();
    }
    let offloads = libc::c_ulong::from(if offloads {
        libc::TUN_F_CSUM | libc::TUN_F_TSO4
    } else {
        0
    });
    // SAFETY: the argument is a number.
    let result = unsafe { libc::ioctl(tap.as_raw_fd(), libc::TUNSETOFFLOAD, offloads) };
    assert_eq!(result, 0);
    tap
}

/// A guest's kernel, which outlives its VMMs.
pub struct Machine {
    pub guest: Place,
    tap: File,
}

/// A stand-in VMM. Dropping it loses the frames that are on their way.
pub struct Vmm(Arc<AtomicBool>, Vec<JoinHandle<()>>);

impl Machine {
    pub fn new(offloads: bool, mtu: u16) -> Self {
        let guest = Place::empty();
        let tap = guest.run(|| open_tap("eth0", offloads, false));
        guest.run(|| ip(&format!("link set eth0 mtu {mtu}")));
        guest.configure_as_guest();
        Self { guest, tap }
    }

    pub fn like_firecracker(&self) -> (Vmm, Link) {
        let (namespace, link) = Namespace::for_vmm().unwrap();
        namespace.hand_tap_to(NOBODY).unwrap();
        let tap = Place::of(&namespace).run(|| open_tap(TAP_NAME, true, true));
        (self.relay(tap, 0), link)
    }

    pub fn like_qemu(&self) -> (Vmm, Link) {
        let (link, socket) = Link::for_qemu().unwrap();
        // Small, so that the link is often full.
        socket2::SockRef::from(&descriptor(&link))
            .set_send_buffer_size(70_000)
            .unwrap();
        (self.relay(socket.into(), VNET_HEADER), link)
    }

    /// The link lacks the first `missing` bytes of each of the tap's frames.
    fn relay(&self, link: File, missing: usize) -> Vmm {
        let stop = Arc::new(AtomicBool::new(false));
        let copy = |from: &File, to: &File, added: usize, removed: usize| {
            let (mut from, mut to, stop) = (
                from.try_clone().unwrap(),
                to.try_clone().unwrap(),
                stop.clone(),
            );
            thread::spawn(move || {
                let (mut frame, tick) = (
                    vec![0; 70_000],
                    Timespec {
                        tv_sec: 0,
                        tv_nsec: 5_000_000,
                    },
                );
                while !stop.load(Ordering::Relaxed) {
                    if poll(&mut [PollFd::new(&from, PollFlags::IN)], Some(&tick)) == Ok(1)
                        && let Ok(length) = from.read(&mut frame[added..])
                    {
                        let _ = to.write(&frame[removed..added + length]);
                    }
                }
            })
        };
        let threads = vec![
            copy(&self.tap, &link, 0, missing),
            copy(&link, &self.tap, missing, 0),
        ];
        Vmm(stop, threads)
    }
}

fn descriptor(link: &Link) -> std::os::fd::BorrowedFd<'_> {
    // SAFETY: the link keeps its descriptor open for as long as it is borrowed.
    unsafe { std::os::fd::BorrowedFd::borrow_raw(link.as_raw_fd()) }
}

impl Drop for Vmm {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Relaxed);
        for thread in self.1.drain(..) {
            thread.join().unwrap();
        }
    }
}
