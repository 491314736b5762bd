//! Faults in the processes that a test's own daemon has started.

use std::fs;
use std::io::ErrorKind;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use fcfaas_protocol::GuestMessage;
use rustix::process::{
    Pid, PidfdFlags, PidfdGetfdFlags, Signal, pidfd_getfd, pidfd_open, pidfd_send_signal,
};

use crate::daemon::{Backend, Daemon};
use crate::host;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Kill,
    Freeze,
    /// Random bytes on its streams to the daemon.
    Garbage,
    /// Sound frames of log text there, without end.
    Flood,
}

impl Fault {
    pub const ALL: [Self; 4] = [Self::Kill, Self::Freeze, Self::Garbage, Self::Flood];

    /// `victim` is a VMM, or an agent where there is none. It may have ended by now.
    pub fn inflict(self, daemon: &Daemon, victim: u32) {
        let pinned = pidfd_open(
            Pid::from_raw(victim.try_into().unwrap()).unwrap(),
            PidfdFlags::empty(),
        );
        let Some(process) = pinned
            .ok()
            .filter(|_| host::children(daemon.pid()).contains(&victim))
        else {
            return;
        };
        let mut bytes = Vec::new();
        match self {
            Self::Kill => return pidfd_send_signal(process, Signal::KILL).unwrap_or(()),
            Self::Freeze => return pidfd_send_signal(process, Signal::STOP).unwrap_or(()),
            Self::Garbage => bytes.resize_with(4000, {
                let mut noise = fastrand::Rng::with_seed(1);
                move || noise.u8(..)
            }),
            Self::Flood => {
                fcfaas_protocol::encode(&GuestMessage::Log, &[b'x'; 4000], &mut bytes).unwrap()
            }
        }
        let listed = fs::read_dir(format!("/proc/{victim}/fd"))
            .into_iter()
            .flatten()
            .flatten();
        let numbers = listed.filter_map(|it| it.file_name().to_str()?.parse().ok());
        let copies =
            numbers.filter_map(|it| pidfd_getfd(&process, it, PidfdGetfdFlags::empty()).ok());
        let mut streams: Vec<_> = copies
            .map(UnixStream::from)
            .filter(|it| leads_to(it, daemon))
            .collect();
        for _ in 0..if self == Self::Flood { 4000 } else { 1 } {
            streams.retain(|stream| push(stream, &bytes));
        }
    }
}

fn leads_to(stream: &UnixStream, daemon: &Daemon) -> bool {
    let peer = rustix::net::sockopt::socket_peercred(stream).ok();
    stream.peer_addr().is_ok()
        && peer.is_some_and(|it| it.pid.as_raw_pid().cast_unsigned() == daemon.pid())
}

/// False once the daemon has hung up, or does not read. A write of under a page is never split.
fn push(stream: &UnixStream, bytes: &[u8]) -> bool {
    for _ in 0..300 {
        match rustix::net::send(stream, bytes, rustix::net::SendFlags::DONTWAIT)
            .map_err(std::io::Error::from)
        {
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                std::thread::sleep(Duration::from_millis(10))
            }
            outcome => return outcome.is_ok(),
        }
    }
    false
}

/// The daemon's VMMs or agents.
pub fn guests(daemon: &Daemon) -> Vec<u32> {
    host::children(daemon.pid())
        .into_iter()
        .filter(|&it| host::is_running(it))
        .collect()
}

/// Settings under which a freeze is soon found, yet a busy host's boot is not taken for one.
pub fn watchful(backend: Backend) -> String {
    let seconds = match backend {
        Backend::Process => 4,
        Backend::Qemu => 20,
        Backend::Firecracker => 60,
    };
    format!("{}\nhang_seconds = {seconds}\n", crate::daemon::PATIENT)
}
