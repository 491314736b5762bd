//! Reads a network namespace's sockets and traffic counters from `/proc/net`.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek};
use std::net::{IpAddr, SocketAddr};

use fcfaas_protocol::network::INTERFACE;

const LISTENING: &str = "0A";
/// `FIN_WAIT1`, `FIN_WAIT2`, `TIME_WAIT`, `LAST_ACK` and `CLOSING`.
const CLOSING_STATES: [&str; 5] = ["04", "05", "06", "09", "0B"];

/// A TCP connection to which some process has a descriptor.
pub(crate) struct OpenConnection {
    pub inode: u64,
    pub local: SocketAddr,
    pub peer: SocketAddr,
}

pub(super) struct SocketTables {
    devices: File,
    tcp: Vec<File>,
    /// The tables of Unix sockets and IPv6 flow labels, both of which can outlive a process.
    remains: Vec<File>,
}

impl SocketTables {
    /// Opens the current namespace's tables.
    pub fn open() -> io::Result<Self> {
        let open = |name: &str| File::open(format!("/proc/self/net/{name}"));
        let those_present = |names: [&str; 2]| {
            let is_absent = |it: &io::Result<File>| {
                (it.as_ref()).is_err_and(|error| error.kind() == ErrorKind::NotFound)
            };
            let files = names.into_iter().map(open).filter(|it| !is_absent(it));
            files.collect::<io::Result<_>>()
        };
        Ok(Self {
            devices: open("dev")?,
            tcp: those_present(["tcp", "tcp6"])?,
            remains: those_present(["unix", "ip6_flowlabel"])?,
        })
    }

    /// The interface's counters, which are empty if there is no interface.
    pub fn traffic(&self) -> io::Result<String> {
        let devices = reread(&self.devices)?;
        let own = devices.lines().find(|line| line.contains(INTERFACE));
        Ok(own.unwrap_or_default().to_owned())
    }

    /// Whether a closed connection still exists, as one does until its peer has taken all data.
    pub fn has_closing_connections(&self) -> io::Result<bool> {
        let is_closing = |row: &String| {
            let state = row.split_whitespace().nth(3);
            state.is_some_and(|it| CLOSING_STATES.contains(&it))
        };
        Ok(rows(&self.tcp)?.iter().any(is_closing))
    }

    pub fn has_remains(&self) -> io::Result<bool> {
        Ok(!rows(&self.remains)?.is_empty())
    }

    pub fn open_connections(&self) -> io::Result<Vec<OpenConnection>> {
        let parse = |row: &String| {
            let fields: Vec<_> = row.split_whitespace().collect();
            let inode = fields.get(9)?.parse().ok().filter(|&inode| inode != 0)?;
            (fields[3] != LISTENING).then_some(OpenConnection {
                inode,
                local: address(fields[1])?,
                peer: address(fields[2])?,
            })
        };
        Ok(rows(&self.tcp)?.iter().filter_map(parse).collect())
    }
}

/// Reads `0100007F:2329`, whose host is in words of the machine's byte order.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let mut bytes = u128::from_str_radix(host, 16).ok()?.to_be_bytes();
    bytes.chunks_mut(4).for_each(<[u8]>::reverse);
    let host = match host.len() {
        8 => IpAddr::from(*bytes.last_chunk::<4>()?),
        _ => IpAddr::from(bytes).to_canonical(),
    };
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}

/// The lines of the tables, without their headings.
fn rows(tables: &[File]) -> io::Result<Vec<String>> {
    let mut rows = Vec::new();
    for table in tables {
        rows.extend(reread(table)?.lines().skip(1).map(str::to_owned));
    }
    Ok(rows)
}

fn reread(mut file: &File) -> io::Result<String> {
    let mut bytes = Vec::with_capacity(4096);
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into_owned())
}

#[cfg(test)]
mod tests {
    #[test]
    fn addresses_of_both_families_are_read() {
        for (text, expected) in [
            ("0100007F:2329", "127.0.0.1:9001"),
            ("0000000000000000FFFF0000010000C0:1538", "192.0.0.1:5432"),
            ("00000000000000000000000001000000:0050", "[::1]:80"),
        ] {
            assert_eq!(super::address(text).unwrap().to_string(), expected);
        }
    }
}
