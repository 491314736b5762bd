//! Look-ups on the host, with bounds on how many run at once.

pub(crate) mod upstream;

use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use dns_lookup::{AddrInfoHints, LookupErrorKind};
use simple_dns::{Question, RCODE};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

pub(crate) use self::upstream::DNS_PORT;

const LOOKUPS_PER_FUNCTION: usize = 8;
const LOOKUPS_PER_SHARE: usize = 32;
const MAX_ADDRESSES: usize = 64;
/// Bounds the daemon's look-ups, as each can hold a thread of tokio's blocking pool.
static ALL_LOOKUPS: Semaphore = Semaphore::const_new(128);

/// A limit on concurrent look-ups, which its clones share. Each tenant has one, so that no tenant
/// can take all of the daemon's look-ups.
#[derive(Debug, Clone)]
pub struct LookupShare(Arc<Semaphore>);

impl Default for LookupShare {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(LOOKUPS_PER_SHARE)))
    }
}

/// The share of the host's resolver that a function has in one instance.
pub(crate) struct Resolver {
    lookups: Arc<Semaphore>,
    share: LookupShare,
}

impl Resolver {
    pub(crate) fn new(share: LookupShare) -> Self {
        Self {
            lookups: Arc::new(Semaphore::new(LOOKUPS_PER_FUNCTION)),
            share,
        }
    }

    pub(crate) async fn addresses(&self, name: &str) -> Result<Vec<Ipv4Addr>, RCODE> {
        let permits = self.permits().await.ok_or(RCODE::ServerFailure)?;
        let name = name.to_owned();
        // The thread keeps the permits, since it runs on if the caller gives up.
        let lookup = tokio::task::spawn_blocking(move || {
            let _permits = permits;
            look_up(&name)
        });
        lookup.await.unwrap_or(Err(RCODE::ServerFailure))
    }

    /// Asks the host's name servers, and returns their reply with `id` as its message id.
    pub(crate) async fn forward(&self, question: &Question<'_>, id: u16) -> Option<Vec<u8>> {
        let _permits = self.permits().await?;
        let mut reply = upstream::ask(question).await?;
        *reply.first_chunk_mut()? = id.to_be_bytes();
        Some(reply)
    }

    /// Takes the function's permit, the tenant's and then the daemon's. In that order, no waiter
    /// holds a permit that a wider group needs.
    async fn permits(&self) -> Option<([OwnedSemaphorePermit; 2], SemaphorePermit<'static>)> {
        let own = self.lookups.clone().acquire_owned().await.ok()?;
        let shared = self.share.0.clone().acquire_owned().await.ok()?;
        Some(([own, shared], ALL_LOOKUPS.acquire().await.ok()?))
    }
}

fn look_up(name: &str) -> Result<Vec<Ipv4Addr>, RCODE> {
    let hints = AddrInfoHints {
        address: libc::AF_INET,
        socktype: libc::SOCK_STREAM,
        ..AddrInfoHints::default()
    };
    match dns_lookup::getaddrinfo(Some(name), None, Some(hints)) {
        Ok(found) => Ok(found
            .filter_map(|entry| match entry.ok()?.sockaddr {
                SocketAddr::V4(address) => Some(*address.ip()),
                SocketAddr::V6(_) => None,
            })
            .take(MAX_ADDRESSES)
            .collect()),
        Err(error) => match error.kind() {
            LookupErrorKind::NoData => Ok(Vec::new()),
            LookupErrorKind::NoName => Err(RCODE::NameError),
            _ => Err(RCODE::ServerFailure),
        },
    }
}
