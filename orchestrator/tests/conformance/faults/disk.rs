//! A daemon whose state folder is on a small disk of its own.

use std::fs::{self, File};
use std::io::Write;

use rustix::mount::{
    MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_change, unmount,
};
use rustix::thread::UnshareFlags;

use crate::daemon::{Backend, Daemon};
use crate::host;

pub fn on_a_small_disk(
    backend: Backend,
    settings: &str,
    scenario: impl FnOnce(&mut Daemon) + Send,
) {
    if !host::is_root() {
        return eprintln!("SKIPPED: the scenarios with a full disk, which need root");
    }
    // The mount belongs to a thread, and to all that it starts.
    let in_a_namespace = || {
        crate::host::unshare(UnshareFlags::NEWNS);
        mount_change(
            "/",
            MountPropagationFlags::PRIVATE | MountPropagationFlags::REC,
        )
        .unwrap();
        let mut daemon = Daemon::unstarted(backend);
        fs::create_dir(daemon.state_dir()).unwrap();
        mount(
            "small",
            daemon.state_dir(),
            "tmpfs",
            MountFlags::empty(),
            c"size=200m,mode=700",
        )
        .unwrap();
        daemon.launch(settings);
        scenario(&mut daemon);
        daemon.stop();
        unmount(daemon.state_dir(), UnmountFlags::DETACH).unwrap();
    };
    std::thread::scope(|scope| drop(scope.spawn(in_a_namespace)));
}

/// Takes all the room, until the file is dropped.
pub fn fill(daemon: &Daemon) -> File {
    let mut ballast = tempfile::tempfile_in(daemon.state_dir()).unwrap();
    while ballast.write_all(&vec![0; 1 << 20]).is_ok() {}
    ballast
}
