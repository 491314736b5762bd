//! The platform of the `process` backend: the host's own kernel, and no VM.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path;

use fcfaas_protocol::Hello;
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use crate::error::{Error, Result, Step};
use crate::platform::{Layout, Platform};

/// Serves one host, whose socket is the agent's standard input.
#[derive(Debug)]
pub struct ProcessPlatform {
    layout: Layout,
    accepted: bool,
}

impl ProcessPlatform {
    /// Reads `--root`, `--launchers`, `--code`, `--cgroup`, `--uid` and perhaps
    /// `--netns`, each with its value, and joins that namespace. `--root` and `--other-cgroup` may
    /// be repeated.
    pub fn from_options(options: &[OsString]) -> Result<Self> {
        let (pairs, rest) = options.as_chunks::<2>();
        let value = |name: &str| {
            let pair = pairs.iter().find(|[option, _]| option == name);
            pair.map(|[_, value]| value).ok_or(Error::Usage)
        };
        let folder = |name| path::absolute(value(name)?).step("resolve a folder");
        let folders = |name: &str| {
            let given = pairs.iter().filter(|[option, _]| option == name);
            let folders = given.map(|[_, path]| path::absolute(path).step("resolve a folder"));
            folders.collect::<Result<Vec<_>>>()
        };
        let (netns, other_cgroups) = (value("--netns").ok(), folders("--other-cgroup")?);
        let optional = other_cgroups.len() + usize::from(netns.is_some());
        let more_roots = Vec::from_iter(folders("--root")?.into_iter().skip(1));
        if !rest.is_empty() || pairs.len() != 5 + optional + more_roots.len() {
            return Err(Error::Usage);
        }
        if let Some(path) = netns {
            let namespace = File::open(path).step("open the network namespace")?;
            move_into_link_name_space(namespace.as_fd(), Some(LinkNameSpaceType::Network))
                .step("join the network namespace")?;
        }
        let uid = value("--uid")?.to_str().and_then(|uid| uid.parse().ok());
        Ok(Self::new(Layout {
            more_roots,
            station: None,
            lane_files: Vec::new(),
            root: folder("--root")?,
            launchers: folder("--launchers")?,
            code: folder("--code")?,
            cgroup: folder("--cgroup")?,
            other_cgroups,
            uid: uid.filter(|&uid| uid != 0).ok_or(Error::Usage)?,
            has_interface: netns.is_some(),
        }))
    }

    pub(crate) fn new(layout: Layout) -> Self {
        Self {
            layout,
            accepted: false,
        }
    }
}

impl Platform for ProcessPlatform {
    fn layout(&self) -> &Layout {
        &self.layout
    }

    fn accept(&mut self) -> io::Result<Option<OwnedFd>> {
        if std::mem::replace(&mut self.accepted, true) {
            return Ok(None);
        }
        io::stdin().as_fd().try_clone_to_owned().map(Some)
    }

    /// The clock and the generator are the host's, and were never frozen.
    fn refresh(&mut self, _: &Hello) -> io::Result<()> {
        Ok(())
    }

    /// The code is a folder that is there already.
    fn attach_code(&mut self) -> io::Result<()> {
        Ok(())
    }
}
