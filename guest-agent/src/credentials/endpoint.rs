//! Where the SDKs fetch credentials. A connection carries one request, for any path.

use std::io::{self, ErrorKind, Read};
use std::net::{Ipv4Addr, SocketAddrV4, TcpListener, TcpStream};
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags};

use super::KeyStore;
use crate::sys;

/// The endpoint's address, in the sandbox's network namespace.
pub(crate) const ADDRESS: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::LOCALHOST, 9911);
/// Beyond this many clients, the oldest is dropped.
const MAX_CLIENTS: usize = 64;
const HEAD_END: u32 = u32::from_be_bytes(*b"\r\n\r\n");

pub(crate) struct Endpoint {
    listener: TcpListener,
    clients: Vec<Client>,
}

struct Client {
    stream: TcpStream,
    last_four_bytes: u32,
}

impl Endpoint {
    /// Starts to serve, after closing the connections that were waiting at `listener`.
    pub fn new(listener: TcpListener) -> io::Result<Self> {
        listener.set_nonblocking(true)?;
        let clients = Vec::new();
        let mut endpoint = Self { listener, clients };
        endpoint.hang_up();
        Ok(endpoint)
    }

    /// The descriptors to poll before [`Self::serve`].
    pub fn interests(&self) -> impl Iterator<Item = PollFd<'_>> {
        let clients = self.clients.iter().map(|client| client.stream.as_fd());
        let all = std::iter::once(self.listener.as_fd()).chain(clients);
        all.map(|socket| PollFd::from_borrowed_fd(socket, PollFlags::IN))
    }

    /// Accepts a new client, and answers each client whose request is complete.
    pub fn serve(&mut self, key_store: &KeyStore) {
        if let Ok((stream, _)) = self.listener.accept()
            && stream.set_nonblocking(true).is_ok()
        {
            self.clients.push(Client {
                stream,
                last_four_bytes: 0,
            });
        }
        self.clients.retain_mut(|client| client.advance(key_store));
        if self.clients.len() > MAX_CLIENTS {
            self.clients.remove(0);
        }
    }

    /// Drops every client, accepted or not, once the function is stopped.
    pub fn hang_up(&mut self) {
        self.clients.clear();
        sys::close_unaccepted(&self.listener);
    }
}

impl Client {
    /// Reads once. Returns whether more of the request is to come.
    fn advance(&mut self, key_store: &KeyStore) -> bool {
        let mut buffer = [0; 2048];
        let count = match self.stream.read(&mut buffer) {
            Ok(0) => return false,
            Ok(count) => count,
            Err(error) => return error.kind() == ErrorKind::WouldBlock,
        };
        for &byte in &buffer[..count] {
            self.last_four_bytes = self.last_four_bytes << 8 | u32::from(byte);
            if self.last_four_bytes == HEAD_END {
                // The answer fits in an empty socket, so this fails only if the client has gone.
                let _ = key_store.answer(&self.stream);
                return false;
            }
        }
        true
    }
}
