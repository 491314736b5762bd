//! Network namespaces, each with a tap device, created in advance. No namespace is used twice.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, sync_channel};

use fcfaas_model::{Context, Result};
use fcfaas_network::{Link, Namespace};
use parking_lot::Mutex;

/// Enough for a burst of starts. Further starts create their own namespaces in parallel.
const READY: usize = 4;

type Make = fn() -> io::Result<(Namespace, Link)>;

#[derive(Clone)]
pub struct Namespaces {
    ready: Arc<Mutex<Receiver<(Namespace, Link)>>>,
    make: Make,
}

impl Namespaces {
    /// Starts a thread that keeps namespaces ready. Fails if this host cannot create a namespace.
    pub fn prepare(make: Make) -> Result<Self> {
        let (maker, ready) = sync_channel(READY - 1);
        let _ = maker.send(
            make().context("cannot make a network namespace with a tap; load the tun module")?,
        );
        let keep_ready = move || {
            loop {
                match make() {
                    Ok(made) => match maker.send(made) {
                        Ok(()) => {}
                        Err(_) => return,
                    },
                    // A start that finds no namespace ready calls `make` and sees the error.
                    Err(_) => std::thread::sleep(std::time::Duration::from_secs(1)),
                }
            }
        };
        std::thread::Builder::new()
            .name("namespaces".into())
            .spawn(keep_ready)?;
        let ready = Arc::new(Mutex::new(ready));
        Ok(Self { ready, make })
    }

    /// Blocks to create a namespace if none is ready.
    pub fn take(&self) -> Result<(Namespace, Link)> {
        let ready = self.ready.lock().try_recv();
        ready
            .or_else(|_| (self.make)())
            .context("cannot make a network namespace")
    }
}
