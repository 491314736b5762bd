//! The few requests of rtnetlink that set up an interface.

use std::ffi::CStr;
use std::io;
use std::net::Ipv4Addr;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::net::{self, AddressFamily, RecvFlags, SendFlags, SocketFlags, SocketType};

const HEADER_BYTES: usize = 16;
const IPV4: u8 = 2;
/// `NLM_F_REQUEST` and `NLM_F_ACK`.
const ACKNOWLEDGED: u16 = 0x5;
/// [`ACKNOWLEDGED`] and `NLM_F_CREATE`.
const CREATING: u16 = ACKNOWLEDGED | 0x400;
/// `RTNH_F_ONLINK`.
const ON_LINK: u32 = 4;
/// `IFLA_MACVLAN_MODE`, and `MACVLAN_MODE_PRIVATE`.
const MACVLAN_MODE: u16 = 1;
const MACVLAN_PRIVATE: u32 = 1;

/// A netlink socket, which acts on the network namespace in which it was opened.
pub(super) struct Netlink(OwnedFd);

impl Netlink {
    pub fn open() -> io::Result<Self> {
        let (family, flags) = (AddressFamily::NETLINK, SocketFlags::CLOEXEC);
        let socket = net::socket_with(family, SocketType::RAW, flags, None)?;
        Ok(Self(socket))
    }

    pub fn index_of(&self, name: &str) -> io::Result<u32> {
        Ok(net::netdevice::name_to_index(&self.0, name)?)
    }

    pub fn move_link(&self, index: u32, namespace: BorrowedFd<'_>) -> io::Result<()> {
        let namespace = namespace.as_raw_fd().to_ne_bytes();
        self.set_link(index, 0, &[(libc::IFLA_NET_NS_FD, &namespace)])
    }

    /// Makes a macvlan on `parent`, in `namespace`. It cannot reach the parent's other macvlans.
    pub fn add_macvlan(
        &self,
        parent: u32,
        name: &CStr,
        mac: [u8; 6],
        namespace: BorrowedFd<'_>,
    ) -> io::Result<()> {
        let mode = attributes(&[(MACVLAN_MODE, &MACVLAN_PRIVATE.to_ne_bytes())])?;
        let kind = attributes(&[
            (libc::IFLA_INFO_KIND, b"macvlan\0"),
            (libc::IFLA_INFO_DATA, &mode),
        ])?;
        let all = [
            (libc::IFLA_LINK, &parent.to_ne_bytes()[..]),
            (libc::IFLA_IFNAME, name.to_bytes_with_nul()),
            (libc::IFLA_ADDRESS, &mac),
            (libc::IFLA_NET_NS_FD, &namespace.as_raw_fd().to_ne_bytes()),
            (libc::IFLA_LINKINFO, &kind),
        ];
        self.ask(libc::RTM_NEWLINK, CREATING, &[[0; 4]; 4], &all)
    }

    pub fn rename(&self, index: u32, name: &str) -> io::Result<()> {
        self.set_link(index, 0, &[(libc::IFLA_IFNAME, name.as_bytes())])
    }

    pub fn raise(&self, index: u32) -> io::Result<()> {
        self.set_link(index, libc::IFF_UP, &[])
    }

    /// Sets the MTU, and turns ARP off.
    pub fn set_mtu_without_arp(&self, index: u32, mtu: u16) -> io::Result<()> {
        let mtu = u32::from(mtu).to_ne_bytes();
        self.set_link(index, libc::IFF_NOARP, &[(libc::IFLA_MTU, &mtu)])
    }

    /// Adds an address that has no subnet.
    pub fn add_address(&self, index: u32, address: Ipv4Addr) -> io::Result<()> {
        let ifaddrmsg = [[IPV4, 32, 0, libc::RT_SCOPE_UNIVERSE], index.to_ne_bytes()];
        let attributes = [(libc::IFA_LOCAL, &address.octets()[..])];
        self.ask(libc::RTM_NEWADDR, CREATING, &ifaddrmsg, &attributes)
    }

    /// Adds the default route as on-link, so that the gateway needs no route of its own.
    pub fn add_default_route(&self, index: u32, gateway: Ipv4Addr) -> io::Result<()> {
        let (table, origin) = (libc::RT_TABLE_MAIN, libc::RTPROT_BOOT);
        let kind = [table, origin, libc::RT_SCOPE_UNIVERSE, libc::RTN_UNICAST];
        let rtmsg = [[IPV4, 0, 0, 0], kind, ON_LINK.to_ne_bytes()];
        let attributes = [
            (libc::RTA_OIF, &index.to_ne_bytes()[..]),
            (libc::RTA_GATEWAY, &gateway.octets()),
        ];
        self.ask(libc::RTM_NEWROUTE, CREATING, &rtmsg, &attributes)
    }

    /// Turns `flags` on, and leaves the others.
    fn set_link(&self, index: u32, flags: i32, attributes: &[(u16, &[u8])]) -> io::Result<()> {
        let flags = flags.to_ne_bytes();
        let ifinfomsg = [[0; 4], index.to_ne_bytes(), flags, flags];
        self.ask(libc::RTM_SETLINK, ACKNOWLEDGED, &ifinfomsg, attributes)
    }

    fn ask(
        &self,
        kind: u16,
        flags: u16,
        words: &[[u8; 4]],
        named: &[(u16, &[u8])],
    ) -> io::Result<()> {
        let mut message = vec![0; HEADER_BYTES];
        message.extend(words.as_flattened());
        message.extend(attributes(named)?);
        let length = u32::try_from(message.len()).map_err(io::Error::other)?;
        message[..4].copy_from_slice(&length.to_ne_bytes());
        message[4..8].copy_from_slice([kind, flags].map(u16::to_ne_bytes).as_flattened());
        net::send(&self.0, &message, SendFlags::empty())?;

        let mut answer = [0; HEADER_BYTES + 4];
        net::recv(&self.0, &mut answer, RecvFlags::empty())?;
        let [.., a, b, c, d] = answer;
        match i32::from_ne_bytes([a, b, c, d]) {
            0 => Ok(()),
            negated => Err(io::Error::from_raw_os_error(-negated)),
        }
    }
}

fn attributes(named: &[(u16, &[u8])]) -> io::Result<Vec<u8>> {
    let mut all = Vec::new();
    for (name, value) in named {
        let length = u16::try_from(4 + value.len()).map_err(io::Error::other)?;
        all.extend([length, *name].map(u16::to_ne_bytes).as_flattened());
        all.extend(*value);
        all.resize(all.len().next_multiple_of(4), 0);
    }
    Ok(all)
}
