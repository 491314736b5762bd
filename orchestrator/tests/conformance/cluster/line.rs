//! A relay on loopback that stands for the network between a host and its bucket.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Condition {
    #[default]
    Sound,
    /// Connections end at once.
    Cut,
    /// Connections stay open, and nothing passes.
    Silent,
    /// Requests have their effect, and their answers are lost.
    Deaf,
}

#[derive(Default)]
pub struct Line {
    /// Each connection keeps the condition that it began under, as a change ends them all.
    state: Mutex<(Condition, Vec<TcpStream>)>,
    /// Whether the next connection is silent, whatever the condition.
    will_hang: AtomicBool,
}

impl Line {
    /// Returns the line and the port that leads through it to `port`.
    pub fn to(port: u16) -> (Arc<Self>, u16) {
        let (line, listener) = (
            Arc::<Self>::default(),
            TcpListener::bind("127.0.0.1:0").unwrap(),
        );
        let ends = (line.clone(), listener.local_addr().unwrap().port());
        thread::spawn(move || {
            listener
                .incoming()
                .flatten()
                .for_each(|it| line.relay(it, port))
        });
        ends
    }

    pub fn set(&self, new: Condition) {
        let (condition, clients) = &mut *self.state.lock().unwrap();
        *condition = new;
        clients
            .drain(..)
            .for_each(|it| drop(it.shutdown(Shutdown::Both)));
    }

    pub fn hang_once(&self) {
        self.will_hang.store(true, SeqCst);
        self.set(Condition::Sound);
    }

    pub fn has_hung(&self) -> bool {
        !self.will_hang.load(SeqCst)
    }

    fn relay(&self, client: TcpStream, port: u16) {
        let (condition, clients) = &mut *self.state.lock().unwrap();
        let condition = match self.will_hang.swap(false, SeqCst) {
            false => *condition,
            true => Condition::Silent,
        };
        match condition {
            Condition::Cut => return,
            Condition::Silent => return clients.push(client),
            Condition::Sound | Condition::Deaf => {}
        }
        let server = TcpStream::connect(("127.0.0.1", port)).unwrap();
        for (pair, is_lost) in [
            ([&client, &server], false),
            ([&server, &client], condition == Condition::Deaf),
        ] {
            let [mut from, mut to] = pair.map(|it| it.try_clone().unwrap());
            to.set_nodelay(true).unwrap();
            thread::spawn(move || {
                let mut buffer = vec![0; 64 << 10];
                while let Ok(read @ 1..) = from.read(&mut buffer)
                    && !is_lost
                    && to.write_all(&buffer[..read]).is_ok()
                {}
                to.shutdown(Shutdown::Both)
            });
        }
        clients.retain(|it| it.peer_addr().is_ok());
        clients.push(client);
    }
}
