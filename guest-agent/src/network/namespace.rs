//! A function's network namespace, which outlasts its processes.

use std::fs::File;
use std::io;
use std::net::{SocketAddr, TcpListener, UdpSocket};
use std::os::fd::AsFd;
use std::os::unix::net::UnixDatagram;
use std::time::{Duration, Instant};

use fcfaas_protocol::network::{FORGET_PORT, GATEWAY, GUEST};
use rustix::thread::{UnshareFlags, move_into_link_name_space};

use super::sockets::SocketTables;
use super::{Interface, OpenConnection, set_up_loopback};
use crate::error::{Result, Step};
use crate::platform::Layout;
use crate::{credentials, runtime_api, sys};

/// How long the kernel gets to remove the sockets that a request left.
const CLEANUP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) struct Network {
    pub runtime_api: TcpListener,
    pub credentials: TcpListener,
    namespace: File,
    tables: SocketTables,
    /// The socket for asking the gateway to drop replies to earlier datagrams, if there is an
    /// interface.
    forget_socket: Option<UdpSocket>,
    /// The interface's counters at the last check for closing connections.
    quiet_at: String,
}

impl Network {
    pub fn create(has_network: bool, layout: &Layout) -> Result<Self> {
        let interface = (has_network && layout.has_interface).then(Interface::find);
        let interface = interface.transpose().step("find the network interface")?;
        let home = current_namespace()?;
        sys::unshare(UnshareFlags::NEWNET).step("create a network namespace")?;
        let network = Self::set_up_here(interface, layout);
        move_into_link_name_space(home.as_fd(), None).step("leave the network namespace")?;
        network
    }

    fn set_up_here(interface: Option<Interface>, layout: &Layout) -> Result<Self> {
        set_up_loopback().step("set up the sandbox's loopback")?;
        let install = |interface: Interface| {
            interface.install(layout.station)?;
            UdpSocket::bind((GUEST, 0))
        };
        let forget_socket = interface.map(install).transpose();
        let mut network = Self {
            forget_socket: forget_socket.step("set up the network interface")?,
            runtime_api: TcpListener::bind(runtime_api::ADDRESS).step("listen")?,
            credentials: TcpListener::bind(credentials::ADDRESS).step("listen")?,
            namespace: current_namespace()?,
            tables: SocketTables::open().step("open the tables of sockets")?,
            quiet_at: String::new(),
        };
        // Replies to the station's previous sandbox must not reach this one.
        if layout.station.is_some() {
            network.forget_datagrams().step("reach the gateway")?;
        }
        network.quiet_at = network.traffic()?;
        Ok(network)
    }

    /// Runs `work` in the namespace.
    pub fn inside<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let home = current_namespace()?;
        move_into_link_name_space(self.namespace.as_fd(), None)
            .step("enter the network namespace")?;
        let outcome = work();
        move_into_link_name_space(home.as_fd(), None).step("leave the network namespace")?;
        outcome
    }

    /// The interface's counters, which change whenever a frame passes.
    pub fn traffic(&self) -> Result<String> {
        self.tables.traffic().step("read the interface's counters")
    }

    /// The function's connections, except those to the agent.
    pub fn open_connections(&self) -> Result<Vec<OpenConnection>> {
        let mut all = self.tables.open_connections().step("list connections")?;
        all.retain(|it| !Self::is_agents(it.local) && !Self::is_agents(it.peer));
        Ok(all)
    }

    pub fn is_agents(address: SocketAddr) -> bool {
        let address = SocketAddr::new(address.ip().to_canonical(), address.port());
        address == runtime_api::ADDRESS.into() || address == credentials::ADDRESS.into()
    }

    /// Waits until a request's closed connections have gone, since a later request could read
    /// their addresses in `/proc/net`. Returns false if one stays.
    pub fn wait_out_connections(&mut self) -> Result<bool> {
        // On loopback both ends have closed. Listing is slow, and needless without traffic.
        if self.forget_socket.is_none() || self.traffic()? == self.quiet_at {
            return Ok(true);
        }
        self.forget_datagrams().step("reach the gateway")?;
        let is_quiet = wait_while(|| self.tables.has_closing_connections())?;
        self.quiet_at = self.traffic()?;
        Ok(is_quiet)
    }

    /// Waits until ended processes have left no socket or flow label. Returns false on a time-out.
    pub fn wait_out_remains(&self) -> Result<bool> {
        wait_while(|| {
            let has_remains = self.tables.has_remains()?;
            if has_remains {
                // The kernel collects sockets in flight when any Unix socket closes.
                UnixDatagram::unbound()?;
            }
            Ok(has_remains)
        })
    }

    fn forget_datagrams(&self) -> io::Result<()> {
        let forget = |socket: &UdpSocket| socket.send_to(&[], (GATEWAY, FORGET_PORT)).map(drop);
        self.forget_socket.iter().try_for_each(forget)
    }
}

fn wait_while(holds: impl Fn() -> io::Result<bool>) -> Result<bool> {
    let started = Instant::now();
    while holds().step("list the function's sockets")? {
        if started.elapsed() > CLEANUP_TIMEOUT {
            return Ok(false);
        }
        std::thread::sleep(started.elapsed() / 4);
    }
    Ok(true)
}

fn current_namespace() -> Result<File> {
    File::open("/proc/self/ns/net").step("open a namespace")
}
