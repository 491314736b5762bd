//! The microVM under the agent, where it is PID 1.

mod channel;
mod drives;
mod entropy;
mod filesystem;
mod preload;
mod ram;
mod scrub;

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fcfaas_protocol::{FUNCTION_UID, Hello};
use rustix::time::{ClockId, clock_settime};

use crate::error::{Result, Step};
use crate::platform::{Layout, Platform};
use channel::Listener;
use ram::Ram;

/// The clock is not set back if it leads the host's by less than this, the message's own delay.
const CLOCK_MESSAGE_DELAY: Duration = Duration::from_millis(10);

/// A booted guest.
#[derive(Debug)]
pub struct Machine {
    layout: Layout,
    listener: Listener,
    random: File,
    ram: Option<Ram>,
}

impl Machine {
    /// Turns a bare initramfs into a machine that can hold a sandbox.
    pub fn boot() -> Result<Self> {
        filesystem::load_modules().step("load the kernel modules")?;
        filesystem::leave_initramfs().step("leave the initramfs")?;
        let layout = Layout {
            root: "/image".into(),
            more_roots: drives::mount_more_roots().step("mount the root images")?,
            station: None,
            lane_files: Vec::new(),
            launchers: filesystem::LAUNCHERS.into(),
            code: "/code".into(),
            cgroup: filesystem::function_cgroup().step("make the function's cgroup")?,
            other_cgroups: Vec::new(),
            uid: FUNCTION_UID,
            has_interface: true,
        };
        drives::mount_image(drives::ROOT, &layout.root).step("mount the root image")?;
        preload::runtime_files(&layout).step("preload the runtime")?;
        Ok(Self {
            listener: Listener::open().step("open the channel")?,
            random: File::open("/dev/urandom").step("open /dev/urandom")?,
            ram: Ram::open().ok(),
            layout,
        })
    }
}

impl Platform for Machine {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn accept(&mut self) -> io::Result<Option<OwnedFd>> {
        self.listener.accept()
    }

    fn refresh(&mut self, hello: &Hello) -> io::Result<()> {
        set_clock(hello.now)?;
        entropy::reseed(&self.random, hello.entropy)
    }

    fn follow_clock(&mut self, now: SystemTime) -> io::Result<()> {
        match SystemTime::now().duration_since(now) {
            Ok(lead) if lead <= CLOCK_MESSAGE_DELAY => Ok(()),
            _ => set_clock(now),
        }
    }

    fn scrub(&mut self, bytes: u64) -> io::Result<()> {
        scrub::freed_memory(bytes)
    }

    fn touch(&self, page: u32) {
        self.ram.iter().for_each(|ram| ram.touch(page));
    }

    fn attach_code(&mut self) -> io::Result<()> {
        drives::mount_image(drives::CODE, &self.layout.code)
    }
}

fn set_clock(now: SystemTime) -> io::Result<()> {
    let now = now.duration_since(UNIX_EPOCH).unwrap_or_default();
    let now = now.try_into().map_err(io::Error::other)?;
    Ok(clock_settime(ClockId::Realtime, now)?)
}
