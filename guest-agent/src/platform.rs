//! The differences between a microVM and the `process` backend.

use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use fcfaas_protocol::Hello;
use fcfaas_protocol::network::Station;

/// Where the parts of a sandbox are, as the agent sees them.
#[derive(Debug, Clone)]
pub struct Layout {
    /// The root image's tree. It has empty `/dev`, `/opt`, `/proc`, `/tmp`,
    /// `/var/runtime` and `/var/task` to mount on.
    pub root: PathBuf,
    /// The further root images of a workflow.
    pub more_roots: Vec<PathBuf>,
    /// The runtime launchers, for `/var/runtime`.
    pub launchers: PathBuf,
    /// The function's code, in the folders of [`fcfaas_protocol::code_folder`].
    /// Valid after [`Platform::attach_code`].
    pub code: PathBuf,
    /// An empty cgroup with the memory controller, of version 1 or 2.
    pub cgroup: PathBuf,
    /// Cgroups of version 1 to join as well, in which the host limits CPU time or pauses the guest.
    pub other_cgroups: Vec<PathBuf>,
    /// The function's user and group id. A workflow's sandboxes count up from it.
    pub uid: u32,
    /// Whether the agent's network namespace is the guest's own, with an interface to give away.
    pub has_interface: bool,
    /// Set for one of a workflow's sandboxes, which share the guest's interface.
    pub station: Option<Station>,
    /// Empty unless the sandbox is that of a workflow's thread lanes.
    pub lane_files: Vec<LaneFile>,
}

impl Layout {
    /// The root image with this index among the guest's.
    pub fn root_at(&self, index: u8) -> Option<&PathBuf> {
        std::iter::once(&self.root)
            .chain(&self.more_roots)
            .nth(index.into())
    }
}

/// A file that the process of thread lanes inherits.
#[derive(Debug, Clone)]
pub struct LaneFile {
    /// The open file.
    pub file: Arc<OwnedFd>,
    /// Set for a lane's socket: the index of that lane's function.
    pub function: Option<u8>,
}

/// The machine under the agent.
pub trait Platform {
    /// Where to find the parts of a sandbox.
    fn layout(&self) -> &Layout;

    /// Waits for the host to connect; `None` when it never will again.
    ///
    /// The descriptor may be a character device rather than a socket.
    fn accept(&mut self) -> io::Result<Option<OwnedFd>>;

    /// Replaces the clock and the randomness that a snapshot froze.
    fn refresh(&mut self, hello: &Hello) -> io::Result<()>;

    /// Keeps the clock in step with the host's, if it is another clock.
    fn follow_clock(&mut self, _now: SystemTime) -> io::Result<()> {
        Ok(())
    }

    /// Zeroes up to `bytes` of freed memory, on a platform that takes snapshots.
    fn scrub(&mut self, _bytes: u64) -> io::Result<()> {
        Ok(())
    }

    /// Reads from a page of the guest's memory file, on a platform that has one.
    fn touch(&self, _page: u32) {}

    /// Makes the function's code appear at [`Layout::code`].
    fn attach_code(&mut self) -> io::Result<()>;
}
