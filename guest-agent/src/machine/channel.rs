//! Where the host reaches the agent.
//!
//! A guest whose host has died gets no connection, and so ends by itself.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use fcfaas_protocol::VSOCK_PORT;
use rustix::event::PollFlags;
use vsock::{VMADDR_CID_ANY, VsockListener};

use crate::sys::poll_one;

/// How long the host may take to connect, in the guest's running time.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// The source of connections to the host.
#[derive(Debug)]
pub enum Listener {
    /// Each snapshot resets the connection, and the host makes a new one.
    Vsock(VsockListener),
    /// The one connection outlives snapshots.
    Serial(Option<File>),
}

impl Listener {
    /// Opens the channel that `FCFAAS_CHANNEL` on the kernel's command line names.
    pub fn open() -> io::Result<Self> {
        if std::env::var("FCFAAS_CHANNEL").is_ok_and(|channel| channel == "serial") {
            Ok(Self::Serial(Some(open_serial_port()?)))
        } else {
            VsockListener::bind_with_cid_port(VMADDR_CID_ANY, VSOCK_PORT).map(Self::Vsock)
        }
    }

    /// Waits for the host's next connection.
    pub fn accept(&mut self) -> io::Result<Option<OwnedFd>> {
        match self {
            Self::Serial(port) => Ok(port.take().map(OwnedFd::from)),
            Self::Vsock(listener) => {
                if poll_one(&*listener, PollFlags::IN, CONNECT_TIMEOUT)?.is_empty() {
                    return Ok(None);
                }
                let (stream, _host) = listener.accept()?;
                stream.as_fd().try_clone_to_owned().map(Some)
            }
        }
    }
}

/// Waits for the port. The driver finds it, and then its far end, a moment after loading.
fn open_serial_port() -> io::Result<File> {
    let started = Instant::now();
    while started.elapsed() < CONNECT_TIMEOUT {
        if let Some(port) = connected_serial_port()? {
            return Ok(port);
        }
        sleep(Duration::from_millis(2));
    }
    Err(io::ErrorKind::TimedOut.into())
}

fn connected_serial_port() -> io::Result<Option<File>> {
    let Some(entry) = fs::read_dir("/sys/class/virtio-ports")?.next() else {
        return Ok(None);
    };
    let device = Path::new("/dev").join(entry?.file_name());
    let Ok(port) = File::options().read(true).write(true).open(device) else {
        return Ok(None);
    };
    let hang_up = poll_one(&port, PollFlags::empty(), Duration::ZERO)?;
    Ok(hang_up.is_empty().then_some(port))
}
