//! Bounds the sockets of all instances' flows together, so that the rest of the daemon always has
//! descriptors, and the host's resolver has ports.

use std::net::SocketAddrV4;
use std::sync::LazyLock;
use std::{fs, io};

use rustix::process::{Resource, getrlimit};
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::function::Function;

const MAX_DESCRIPTORS: usize = 1 << 20;
/// The size of Linux's default range of ephemeral ports.
const EPHEMERAL_PORTS: usize = 28_232;

// Sized at the first flow, by when the daemon has raised its limit.
pub(crate) static TCP: LazyLock<Budget> = LazyLock::new(|| Budget::new("tcp", descriptors() / 2));
/// Bounded by ports too, since each UDP socket takes an ephemeral port for itself alone.
pub(crate) static UDP: LazyLock<Budget> = LazyLock::new(|| {
    let ports = ephemeral_ports().unwrap_or(EPHEMERAL_PORTS);
    Budget::new("udp", (descriptors() / 8).min(ports / 4))
});

pub(crate) type Permit = SemaphorePermit<'static>;

pub(crate) struct Budget {
    protocol: &'static str,
    free: Semaphore,
}

impl Budget {
    fn new(protocol: &'static str, size: usize) -> Self {
        let free = Semaphore::new(size);
        Self { protocol, free }
    }

    /// Takes a permit for one socket, or reports in the function's log that none is free.
    pub(crate) fn take(&'static self, function: &Function, to: SocketAddrV4) -> io::Result<Permit> {
        self.free.try_acquire().map_err(|_| {
            let protocol = self.protocol;
            function.report(format!("{protocol} {to}: the host has no socket to spare"));
            io::ErrorKind::ConnectionRefused.into()
        })
    }
}

fn descriptors() -> usize {
    let limit = getrlimit(Resource::Nofile).current;
    let limit = limit.and_then(|limit| usize::try_from(limit).ok());
    limit.unwrap_or(usize::MAX).min(MAX_DESCRIPTORS)
}

fn ephemeral_ports() -> Option<usize> {
    let range = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range").ok()?;
    let mut ends = range.split_whitespace().flat_map(str::parse::<usize>);
    let (first, last) = (ends.next()?, ends.next()?);
    Some(last.checked_sub(first)? + 1)
}
