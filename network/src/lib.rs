//! Outbound access for guests, by NAT in user space. See `docs/network.md`.
//!
//! A guest's frames arrive on a [`Link`]. Its [`Gateway`] ends each flow, asks the function's
//! [`Firewall`], and carries the flow on through an ordinary socket of the host.

mod block;
mod dns;
mod error;
mod firewall;
mod frames;
mod function;
mod gateway;
mod instance;
mod link;
mod names;
mod namespace;
mod packet;
mod policy;
mod port;
mod private;
mod resets;
mod resolver;
mod rule;
mod sandbox;
mod sockets;
mod stations;
mod sys;
mod tcp;
mod udp;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use block::{Block, Ports};
pub use error::ParseError;
pub use firewall::{Firewall, Limits};
pub use function::Hooks;
pub use gateway::Gateway;
pub use link::Link;
pub use namespace::{Namespace, TAP_NAME};
pub use policy::Policy;
pub use resets::Resets;
pub use resolver::LookupShare;
pub use rule::{Rule, Target, Verdict};
pub use sys::TUN_DEVICE;

/// Ignores poison, so that whatever happened, a gateway can still be detached and dropped.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

fn random() -> std::io::Result<[u8; 8]> {
    let mut bytes = [0; 8];
    rustix::rand::getrandom(&mut bytes, rustix::rand::GetRandomFlags::empty())?;
    Ok(bytes)
}

/// Implements serde's traits for a type through its `Display` and `FromStr`.
macro_rules! serde_as_string {
    ($type:ty) => {
        impl serde::Serialize for $type {
            fn serialize<S: serde::Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
                to.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
                let text = <String as serde::Deserialize>::deserialize(from)?;
                text.parse().map_err(serde::de::Error::custom)
            }
        }
    };
}
use serde_as_string;
