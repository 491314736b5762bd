//! The interpreter's direct link to the lanes, and the results that stay in their process.
//!
//! Each lane has a socket for its orders, and all answer on one pipe. Only one order is open at a
//! time. `rootfs/native/lanes/orders.c` has the same formats.

use std::any::Any;
use std::cell::{OnceCell, RefCell};
use std::io::{self, ErrorKind, PipeReader, Read};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::{Rc, Weak};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fcfaas_protocol::MAX_TASK_BYTES;
use fcfaas_workflow::{Payload, Text};
use rustix::event::PollFlags;
use rustix::fs::{OFlags, fcntl_setfl};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socketpair};

use crate::passing::{self, INLINE_BYTES, MemoryFile};
use crate::sys::poll_one;
use crate::workflow::payload::FilePayload;

const RUN: u32 = 0;
const WRITE: u32 = 1;
const REST: u32 = 2;
const REPLY_BYTES: usize = 32;
const PIPE_BYTES: usize = 1 << 20;
/// The most that is read before a reply's length is known. Most replies are shorter.
const FIRST_READ_BYTES: usize = 2048;
/// The most results that one order releases.
const MAX_RELEASED: usize = 1024;
/// How many silent seconds to wait for a result's JSON. They are counted one by one, as the clock
/// also runs while the guest is paused.
const SILENT_SECONDS: u32 = 30;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// The process may run tasks.
    Opened,
    Returned,
    Raised,
    /// The JSON that was asked for.
    Written,
    /// The lane has done its work in the background.
    Rested,
}

pub(super) struct Reply {
    pub kind: Kind,
    /// Whether the function has left threads, tasks, processes or an alarm.
    pub has_work: bool,
    /// Names the result within the process, unless it is 0.
    handle: u64,
    /// The length of the JSON, even if it is left out.
    pub length: usize,
    pub text: Vec<u8>,
}

/// What a lane needs to know of a task, besides its event.
pub(super) struct Request<'a> {
    pub id: &'a str,
    pub deadline: SystemTime,
    pub trace_id: &'a str,
    pub client_context: &'a str,
}

pub(in crate::workflow) struct Link {
    orders: Vec<OwnedFd>,
    replies: PipeReader,
    arrived: Vec<u8>,
    /// The lane that got the last order.
    pub lane: usize,
    /// The results that the process holds, each with its handle.
    held: Vec<(u64, Weak<HeldResult>)>,
    /// Whether some result was needed after the process had been lost with it.
    pub has_lost_a_result: bool,
}

/// A result that is in the lanes' process, and becomes JSON only if that is needed.
struct HeldResult {
    link: Rc<RefCell<Link>>,
    length: usize,
    text: OnceCell<Vec<u8>>,
}

impl Link {
    pub fn unconnected() -> io::Result<Self> {
        Ok(Self {
            orders: Vec::new(),
            replies: io::pipe()?.0,
            arrived: Vec::new(),
            lane: 0,
            held: Vec::new(),
            has_lost_a_result: false,
        })
    }

    /// Links to a new process, and returns that one's ends: the pipe's, and then each lane's socket.
    pub fn connect(&mut self, lanes: usize) -> io::Result<Vec<OwnedFd>> {
        let (replies, writer) = io::pipe()?;
        fcntl_setfl(&replies, OFlags::NONBLOCK)?;
        let _smaller_will_do = rustix::pipe::fcntl_setpipe_size(&replies, PIPE_BYTES);
        let (unix, packets) = (AddressFamily::UNIX, SocketType::SEQPACKET);
        let flags = SocketFlags::CLOEXEC | SocketFlags::NONBLOCK;
        let pairs = (0..lanes).map(|_| socketpair(unix, packets, flags, None));
        let (orders, theirs): (Vec<_>, Vec<_>) = pairs.collect::<Result<_, _>>()?;
        (self.orders, self.replies) = (orders, replies);
        self.reset();
        Ok([writer.into()].into_iter().chain(theirs).collect())
    }

    /// Drops all that the process has said or held.
    pub fn reset(&mut self) {
        while self.replies.read(&mut [0; 4096]).is_ok_and(|it| it > 0) {}
        self.arrived = Vec::new();
        self.held.clear();
    }

    /// Starts a task. Its event passes by reference if the process holds it.
    pub(super) fn run(
        link: &RefCell<Self>,
        lane: usize,
        request: &Request<'_>,
        event: &Payload,
    ) -> io::Result<()> {
        let any: &dyn Any = &**event;
        let handle = any
            .downcast_ref()
            .and_then(|it| link.borrow().handle_of(it));
        let (mut text, mut copy, mut file) = (&[][..], None, FilePayload::file_of(event));
        match (handle, file) {
            (None, None) if event.len() <= INLINE_BYTES => text = event.bytes(),
            (None, None) => file = Some(copy.insert(MemoryFile::of(event.bytes())?)),
            _ => {}
        }
        let mut this = link.borrow_mut();
        // A result whose JSON is here can do without its objects, unless it is about to be used.
        let is_spent = |(held, result): &mut (u64, Weak<HeldResult>)| {
            Some(*held) != handle && result.upgrade().is_none_or(|it| it.text.get().is_some())
        };
        let spent = this.held.extract_if(.., is_spent).take(MAX_RELEASED);
        let released = Vec::from_iter(spent.flat_map(|(held, _)| held.to_le_bytes()));
        let extras = [request.trace_id, request.client_context].join("\n");
        let deadline = request
            .deadline
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default();
        let parts = [&released[..], extras.as_bytes(), text];
        let mut order = head(RUN, parts.map(<[u8]>::len), handle.unwrap_or(0), deadline);
        order.extend(request.id.as_bytes());
        parts.iter().for_each(|part| order.extend_from_slice(part));
        this.lane = lane;
        passing::send(&this.orders[lane], &order, file.map(|it| it.file.as_fd()))
    }

    /// Makes a payload of a task's result.
    pub(super) fn result(link: &Rc<RefCell<Self>>, reply: Reply) -> Payload {
        if reply.handle == 0 {
            return Rc::new(reply.text);
        }
        let result = Rc::new(HeldResult {
            link: link.clone(),
            length: reply.length,
            text: match reply.text.len() == reply.length {
                true => reply.text.into(),
                false => OnceCell::new(),
            },
        });
        (link.borrow_mut().held).push((reply.handle, Rc::downgrade(&result)));
        result
    }

    /// Fetches the JSON of each result that is still in use, so that it can outlast the process.
    pub fn copy_results(link: &RefCell<Self>) {
        let live = Vec::from_iter(link.borrow().held.iter().filter_map(|it| it.1.upgrade()));
        for result in live {
            result.bytes();
        }
    }

    /// Returns the next reply, or `None` if it has yet to arrive in full. It never blocks.
    pub(super) fn receive(&mut self) -> io::Result<Option<Reply>> {
        loop {
            let head = self.arrived.first_chunk().map(parse_head).transpose()?;
            let (end, had) = (
                head.as_ref().map(|it| REPLY_BYTES + it.1),
                self.arrived.len(),
            );
            if let (Some((reply, _)), Some(end)) = (head, end.filter(|&end| end <= had)) {
                let rest = self.arrived.split_off(end);
                let mut text = std::mem::replace(&mut self.arrived, rest);
                text.drain(..REPLY_BYTES);
                return Ok(Some(Reply { text, ..reply }));
            }
            self.arrived
                .reserve_exact(end.map_or(FIRST_READ_BYTES, |end| end - had));
            let room = rustix::buffer::spare_capacity(&mut self.arrived);
            match rustix::io::read(&self.replies, room) {
                Ok(0) | Err(rustix::io::Errno::AGAIN) => return Ok(None),
                read => read?,
            };
        }
    }

    /// Whether a part of another reply came with the last one.
    pub fn has_more(&self) -> bool {
        !self.arrived.is_empty()
    }

    /// Has the lane that ran last finish its work in the background.
    pub fn rest(&self) -> io::Result<()> {
        self.send_bare(REST, 0, 0)
    }

    /// Sends an order with no request to the lane that ran last.
    fn send_bare(&self, kind: u32, length: usize, handle: u64) -> io::Result<()> {
        let mut order = head(kind, [0, 0, length], handle, Duration::ZERO);
        order.extend([0; uuid::fmt::Hyphenated::LENGTH]);
        passing::send(&self.orders[self.lane], &order, None)
    }

    fn handle_of(&self, result: &HeldResult) -> Option<u64> {
        let mut held = self.held.iter().rev();
        Some(held.find(|it| std::ptr::eq(it.1.as_ptr(), result))?.0)
    }

    /// Asks for a result's JSON, and blocks until it comes. No task may be running.
    fn fetch(&mut self, result: &HeldResult) -> io::Result<Vec<u8>> {
        let handle = self.handle_of(result).ok_or(ErrorKind::NotFound)?;
        self.send_bare(WRITE, result.length, handle)?;
        let mut silent = 0;
        while silent < SILENT_SECONDS {
            match self.receive()? {
                Some(reply) if reply.kind == Kind::Written => return Ok(reply.text),
                Some(_) => break,
                None => {
                    let events = poll_one(&self.replies, PollFlags::IN, Duration::from_secs(1))?;
                    silent += u32::from(!events.contains(PollFlags::IN));
                }
            }
        }
        self.held.clear();
        Err(ErrorKind::TimedOut.into())
    }

    pub fn replies(&self) -> BorrowedFd<'_> {
        self.replies.as_fd()
    }
}

impl Text for HeldResult {
    fn len(&self) -> usize {
        self.length
    }

    /// If the process has been lost, this gives zeros, which are not JSON, and the execution fails.
    fn bytes(&self) -> &[u8] {
        self.text.get_or_init(|| {
            let mut link = self.link.borrow_mut();
            let text = link.fetch(self).ok().filter(|it| it.len() == self.length);
            link.has_lost_a_result |= text.is_none();
            text.unwrap_or_else(|| vec![0; self.length])
        })
    }
}

/// An order up to its request id: its kind, the lengths of the parts that follow the id, a result's
/// handle, and the deadline in milliseconds.
fn head(kind: u32, lengths: [usize; 3], handle: u64, deadline: Duration) -> Vec<u8> {
    let mut head = Vec::with_capacity(256);
    head.extend(kind.to_le_bytes());
    for length in lengths {
        head.extend(u32::try_from(length).unwrap_or(u32::MAX).to_le_bytes());
    }
    head.extend(handle.to_le_bytes());
    head.extend(
        u64::try_from(deadline.as_millis())
            .unwrap_or(u64::MAX)
            .to_le_bytes(),
    );
    head
}

/// Returns a reply without its text, and the length of that text. The functions may have sent it.
fn parse_head(head: &[u8; REPLY_BYTES]) -> io::Result<(Reply, usize)> {
    const KINDS: [Kind; 5] = [
        Kind::Opened,
        Kind::Returned,
        Kind::Raised,
        Kind::Written,
        Kind::Rested,
    ];
    let word = |index: usize| u64::from_le_bytes(head.as_chunks().0[index]);
    let [length, text_length] = [2, 3].map(|it| usize::try_from(word(it)).unwrap_or(usize::MAX));
    let kind = KINDS
        .get(usize::from(head[0]))
        .filter(|_| text_length <= MAX_TASK_BYTES);
    let reply = Reply {
        kind: *kind.ok_or(ErrorKind::InvalidData)?,
        has_work: head[4] != 0,
        handle: word(1),
        length,
        text: Vec::new(),
    };
    Ok((reply, text_length))
}
