//! Measures the bare cost of a request's hops, with threads that only pass its bytes on.

use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::thread;

/// About as long as a small event with its headers.
type Message = [u8; 256];

/// Models the path of a request: a Unix socket to an "agent" thread, and TCP from there to a
/// "runtime".
pub(crate) struct Relay(UnixStream);

impl Relay {
    /// Its threads end when it is dropped.
    pub fn start() -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        let mut runtime = TcpStream::connect(listener.local_addr()?)?;
        let (to_agent, _) = listener.accept()?;
        let (ours, to_daemon) = UnixStream::pair()?;
        thread::spawn(move || answer(to_agent, |_| Ok(())));
        thread::spawn(move || answer(to_daemon, |message| exchange(&mut runtime, message)));
        Ok(Self(ours))
    }

    pub fn round_trip(&mut self) -> io::Result<()> {
        exchange(&mut self.0, &mut [0; _])
    }
}

fn exchange(stream: &mut (impl Read + Write), message: &mut Message) -> io::Result<()> {
    stream.write_all(message)?;
    stream.read_exact(message)
}

fn answer(
    mut stream: impl Read + Write,
    mut work: impl FnMut(&mut Message) -> io::Result<()>,
) -> io::Result<()> {
    let mut message = [0; _];
    loop {
        stream.read_exact(&mut message)?;
        work(&mut message)?;
        stream.write_all(&message)?;
    }
}
