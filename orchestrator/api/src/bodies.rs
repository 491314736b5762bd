//! Bounds the memory of large bodies that arrive, wait for an instance, or wait to be read.
//!
//! One address, such as a function's, may use a part of that memory, and one tenant a larger part.
//! So clients that stall hold up only their own tenant's large requests. A body that must wait is
//! not read, which leaves it with its sender.

use std::collections::HashMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::body::{Body, Bytes, HttpBody};
use axum::http::{Extensions, Uri};
use axum::response::{IntoResponse, Response};
use fcfaas_engine::hooks::Gate;
use fcfaas_memory::budget::Budget;
use fcfaas_model::Error;
use fcfaas_model::error::Throttled;
use fcfaas_model::principal::Principal;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use super::error::ApiError;
use super::pace::Allowance;

/// Bodies up to this size never wait. The limit on connections bounds their memory.
const SMALL_BYTES: usize = 32 << 10;
const RESERVATION_STEP_BYTES: usize = 1 << 20;
/// The fractions of the memory budget that the bodies of an address, a tenant and the host may use.
const DIVISORS: [u64; 3] = [16, 8, 4];
const UNREAD_POLL: Duration = Duration::from_millis(20);

tokio::task_local! {
    static GATE: Gate;
}

/// Keeps the request that this task serves in its queue, while its sender has too much to read.
pub fn current_gate() -> Option<Gate> {
    GATE.try_with(Gate::clone).ok()
}

/// The tenant and the address that a body counts against.
#[derive(Debug, Clone)]
pub struct Sender {
    pub tenant: String,
    pub address: String,
}

impl Sender {
    /// An earlier step may have put a sender in `extensions`.
    pub fn of(extensions: &Extensions, uri: &Uri) -> Self {
        extensions.get().cloned().unwrap_or_else(|| Self {
            tenant: extensions.get().map_or("", Principal::tenant).to_owned(),
            address: uri.path().to_owned(),
        })
    }
}

pub struct Bodies {
    budget: Arc<Budget>,
    client_timeout: Duration,
    host: Arc<Share>,
    shares: Mutex<HashMap<ShareKey, Weak<Share>>>,
}

/// A tenant, and perhaps one of its addresses.
type ShareKey = (String, Option<String>);

struct Share {
    limit_bytes: u64,
    /// A permit for each KiB of the bodies of requests.
    requests: Arc<Semaphore>,
    /// The bytes of requests and of responses.
    held_bytes: [AtomicU64; 2],
}

#[derive(Clone, Copy)]
enum Direction {
    Request,
    Response,
}

/// Counts a body's memory until it is dropped.
pub struct Held {
    shares: [Arc<Share>; 3],
    direction: Direction,
    bytes: u64,
    permits: Vec<OwnedSemaphorePermit>,
    budget: Arc<Budget>,
}

/// Bytes that keep `T` until their last clone is dropped.
struct Keeping<T>(Bytes, T);

impl<T> AsRef<[u8]> for Keeping<T> {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn keeping(bytes: impl Into<Bytes>, kept: impl Send + 'static) -> Bytes {
    Bytes::from_owner(Keeping(bytes.into(), kept))
}

impl Bodies {
    pub fn new(budget: Arc<Budget>, client_timeout: Duration) -> Self {
        Self {
            host: Share::new(budget.total_bytes / DIVISORS[2]),
            shares: Mutex::default(),
            budget,
            client_timeout,
        }
    }

    /// The shares of the sender's address, of its tenant and of the host.
    fn shares_of(&self, Sender { tenant, address }: &Sender) -> [Arc<Share>; 3] {
        let mut shares = self.shares.lock();
        if shares.len() == shares.capacity() {
            shares.retain(|_, share| share.strong_count() > 0);
        }
        let mut find = |address, divisor| {
            let known = shares.entry((tenant.clone(), address)).or_default();
            let share = known
                .upgrade()
                .unwrap_or_else(|| Share::new(self.budget.total_bytes / divisor));
            *known = Arc::downgrade(&share);
            share
        };
        [
            find(Some(address.clone()), DIVISORS[0]),
            find(None, DIVISORS[1]),
            self.host.clone(),
        ]
    }

    /// Reads a body of at most `limit` bytes, once there is room for it.
    pub async fn read(&self, sender: &Sender, body: Body, limit: usize) -> Result<Bytes, ApiError> {
        let stated = body
            .size_hint()
            .exact()
            .map(|it| usize::try_from(it).unwrap_or(usize::MAX));
        if stated.is_some_and(|it| it > limit) {
            return Err(ApiError::too_large(limit));
        }
        let (mut pieces, mut whole) = (body.into_data_stream(), Vec::new());
        let mut allowance = Allowance::new(self.client_timeout);
        let (mut held, mut reservation) = (None, None);
        loop {
            if held.is_none() && stated.unwrap_or(whole.len()) > SMALL_BYTES {
                held = Some(self.wait_for_room(sender, stated.unwrap_or(limit)).await?);
            }
            let began = Instant::now();
            let piece = match timeout(allowance.left(), pieces.next()).await {
                Ok(None) => break,
                Ok(Some(Ok(piece))) => piece,
                Ok(Some(Err(_))) | Err(_) => {
                    let message = "the request's body was cut short, or arrived too slowly";
                    return Err(ApiError::invalid_content(message));
                }
            };
            if held.is_none() && Some(piece.len()) == stated {
                return Ok(piece);
            }
            allowance.settle(began.elapsed(), piece.len());
            let (before, after) = (whole.len(), whole.len() + piece.len());
            if after > limit {
                return Err(ApiError::too_large(limit));
            }
            if before / RESERVATION_STEP_BYTES != after / RESERVATION_STEP_BYTES {
                // The bytes read already count as daemon memory. Reserve room for their decoded copy.
                let reservation = reservation.get_or_insert_with(|| self.budget.open());
                reservation
                    .grow_to(after as u64)
                    .await
                    .map_err(Error::from)?;
            }
            if let Some(bytes) = stated.filter(|_| before == 0) {
                // A large zeroed buffer gets huge pages, which use no memory until they are written.
                whole = vec![0; bytes];
                whole.clear();
            }
            whole.extend_from_slice(&piece);
            held.iter_mut()
                .for_each(|it: &mut Held| it.count(after as u64));
        }
        Ok(keeping(whole, held))
    }

    /// A body larger than an address's share takes the whole share.
    pub async fn wait_for_room(&self, sender: &Sender, bytes: usize) -> Result<Held, Error> {
        let mut held = self.hold(sender, Direction::Request);
        let kib = (bytes as u64).min(held.shares[0].limit_bytes) >> 10;
        // Other tenants cannot keep a tenant from sending one body at a time.
        let is_first = (held.shares[1].requests.available_permits() as u64)
            >= held.shares[1].limit_bytes >> 10;
        let acquire = async {
            for share in &held.shares[..if is_first { 2 } else { 3 }] {
                let permits = share
                    .requests
                    .clone()
                    .acquire_many_owned(kib.try_into().unwrap_or(u32::MAX));
                held.permits.extend(permits.await);
            }
        };
        timeout(self.budget.patience, acquire)
            .await
            .map_err(|_| Throttled::TooManyBodies)?;
        // Running requests may be waiting for the memory of bodies, and go first.
        if self.budget.has_waiters() {
            self.budget.reserve(1).await?;
        }
        Ok(held)
    }

    fn hold(&self, sender: &Sender, direction: Direction) -> Held {
        Held {
            shares: self.shares_of(sender),
            bytes: 0,
            permits: Vec::new(),
            budget: self.budget.clone(),
            direction,
        }
    }

    /// An address with nothing to read may pass the others' limits, up to twice over.
    fn has_room_to_respond(&self, sender: &Sender) -> bool {
        let unread = |share: &Share| share.held_bytes[Direction::Response as usize].load(Relaxed);
        unread(&self.host) <= self.budget.total_bytes / DIVISORS[0] || {
            let shares = self.shares_of(sender);
            let factor = if unread(&shares[0]) == 0 { 2 } else { 1 };
            shares
                .iter()
                .all(|it| unread(it) <= factor * it.limit_bytes)
        }
    }

    /// Runs `respond` once the sender's earlier responses have been read, as far as they must be.
    pub async fn meter_response(
        self: &Arc<Self>,
        sender: Sender,
        respond: impl Future<Output = Response>,
    ) -> Response {
        let (bodies, asker, began) = (self.clone(), sender.clone(), Instant::now());
        let is_open = Arc::new(move || bodies.has_room_to_respond(&asker));
        while !is_open() {
            if began.elapsed() >= self.budget.patience {
                return ApiError::from(Error::from(Throttled::TooManyBodies)).into_response();
            }
            sleep(UNREAD_POLL).await;
        }
        let response = GATE.scope(is_open, respond).await;
        let size = response.body().size_hint().exact();
        let Some(bytes) = size.filter(|&it| it > SMALL_BYTES as u64) else {
            return response;
        };
        let mut held = self.hold(&sender, Direction::Response);
        held.count(bytes);
        let (parts, body) = response.into_parts();
        let whole = body.collect().await.map(|it| it.to_bytes());
        Response::from_parts(parts, keeping(whole.unwrap_or_default(), held).into())
    }
}

impl Share {
    fn new(limit_bytes: u64) -> Arc<Self> {
        let kib = usize::try_from(limit_bytes >> 10).unwrap_or(Semaphore::MAX_PERMITS);
        Arc::new(Self {
            requests: Arc::new(Semaphore::new(kib)),
            held_bytes: Default::default(),
            limit_bytes,
        })
    }
}

impl Held {
    fn count(&mut self, bytes: u64) {
        let change = bytes.wrapping_sub(std::mem::replace(&mut self.bytes, bytes));
        for share in &self.shares {
            share.held_bytes[self.direction as usize].fetch_add(change, Relaxed);
        }
        let all = self.shares[2].held_bytes.iter();
        self.budget
            .set_body_bytes(all.map(|it| it.load(Relaxed)).sum());
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.count(0);
    }
}
