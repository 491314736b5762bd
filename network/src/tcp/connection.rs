//! Moves bytes between the two sides of a TCP flow.
//!
//! The task that reads a segment also forwards it, which saves a switch of tasks. The flow's own
//! task does that work when the far side is ready or a timer fires.

use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use smoltcp::socket::tcp::State;
use smoltcp::wire::{TcpRepr, TcpSeqNumber};
use tokio::io::ReadBuf;
use tokio::time::{Instant, Sleep};

use super::endpoint::Endpoint;
use super::remote::Remote;
use crate::port::{FrameWriter, Status};

/// After this many segments, the flow yields to other tasks.
const SEGMENTS_PER_TURN: usize = 16;
const FIRST_PROBE: Duration = Duration::from_millis(200);
const LONGEST_PROBE: Duration = Duration::from_secs(15);

pub(super) struct Connection {
    endpoint: Endpoint,
    remote: Remote,
    /// Wakes the flow's task.
    waker: Waker,
    timer: Option<Pin<Box<Sleep>>>,
    stall: Option<Stall>,
    guest_has_closed: bool,
    remote_is_shut: bool,
    remote_has_closed: bool,
    remote_has_failed: bool,
    must_resume: bool,
    queue: Queue,
    is_over: bool,
}

/// Whether the flow is in the queue of flows that wait for room on the link.
#[derive(PartialEq, Eq)]
enum Queue {
    Outside,
    Joining,
    Joined,
}

/// A period in which the flow has waited for the guest without progress.
struct Stall {
    progress: (Option<TcpSeqNumber>, State),
    probe_at: Instant,
    interval: Duration,
}

impl Connection {
    pub(super) fn new(endpoint: Endpoint, remote: Remote) -> Self {
        Self {
            endpoint,
            remote,
            waker: Waker::noop().clone(),
            timer: None,
            stall: None,
            guest_has_closed: false,
            remote_is_shut: false,
            remote_has_closed: false,
            remote_has_failed: false,
            must_resume: false,
            queue: Queue::Outside,
            is_over: false,
        }
    }

    pub(super) fn poll(&mut self, cx: &mut Context, writer: &FrameWriter) -> Poll<()> {
        self.waker.clone_from(cx.waker());
        self.advance(cx, writer);
        if self.is_over {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    }

    pub(super) fn receive(&mut self, packet: &[u8], segment: &TcpRepr, writer: &FrameWriter) {
        if self.is_over {
            return;
        }
        self.endpoint.receive(packet, segment, writer);
        let waker = self.waker.clone();
        self.advance(&mut Context::from_waker(&waker), writer);
        if self.is_over {
            waker.wake();
        }
    }

    pub(super) fn resume(&mut self) {
        self.must_resume = true;
        self.stall = None;
        self.leave_queue();
    }

    /// Returns true once each time that the flow finds the link full and so must be queued.
    pub(super) fn join_queue(&mut self) -> bool {
        let joins = self.queue == Queue::Joining;
        if joins {
            self.queue = Queue::Joined;
        }
        joins
    }

    pub(super) fn leave_queue(&mut self) {
        self.queue = Queue::Outside;
        self.waker.wake_by_ref();
    }

    pub(super) fn wake_if_ready(&self, writer: &FrameWriter) {
        if writer.status() == Status::Ready {
            self.waker.wake_by_ref();
        }
    }

    /// The frames that would reset the flow, or `None` while the guest's SYN is unanswered.
    pub(super) fn resets(&self) -> Option<Vec<Vec<u8>>> {
        self.endpoint.has_answered().then(|| self.endpoint.resets())
    }

    pub(super) fn reset(&mut self, writer: &FrameWriter) {
        for mut frame in self.endpoint.resets() {
            writer.send(&mut frame);
        }
        self.is_over = true;
    }

    /// Delivers the bytes that the gateway acknowledged, which the guest takes to have arrived.
    pub(super) async fn finish(mut self) {
        if self.remote_has_failed {
            return;
        }
        let rest = self.endpoint.with_socket(|socket| {
            let mut rest = vec![0; socket.recv_queue()];
            socket.recv_slice(&mut rest).map_or(Vec::new(), |_| rest)
        });
        drop(self.endpoint);
        self.remote.drain(&rest, self.guest_has_closed).await;
    }

    fn advance(&mut self, cx: &mut Context, writer: &FrameWriter) {
        let state = self.endpoint.state();
        self.guest_has_closed |= matches!(
            state,
            State::CloseWait | State::LastAck | State::Closing | State::TimeWait
        );
        self.is_over |= matches!(state, State::Closed | State::Listen);
        if self.is_over {
            return;
        }
        self.write_remote(cx);
        for _ in 0..SEGMENTS_PER_TURN {
            match writer.status() {
                Status::Ready => {}
                Status::Full if self.queue == Queue::Outside => return self.queue = Queue::Joining,
                Status::Full => return,
                Status::Unplugged => return self.timer = None,
            }
            self.read_remote(cx);
            let has_sent = self.endpoint.transmit(writer);
            if state == State::TimeWait {
                // If the final acknowledgement is lost, the guest's retry gets a reset, which ends
                // it too.
                return self.is_over = true;
            }
            if !has_sent && !self.probe_if_due(writer) {
                return self.wait(cx, writer);
            }
        }
        cx.waker().wake_by_ref();
    }

    fn write_remote(&mut self, cx: &mut Context) {
        while !self.remote_has_failed && self.endpoint.with_socket(|socket| socket.can_recv()) {
            let written = self.endpoint.with_socket(|socket| {
                socket.recv(|data| match self.remote.stream().poll_write(cx, data) {
                    Poll::Ready(Ok(length)) => (length, Poll::Ready(length)),
                    Poll::Ready(Err(_)) => (0, Poll::Ready(0)),
                    Poll::Pending => (0, Poll::Pending),
                })
            });
            match written {
                Ok(Poll::Pending) => return,
                Ok(Poll::Ready(1..)) => {}
                Ok(Poll::Ready(0)) | Err(_) => self.remote_has_failed = true,
            }
        }
        if self.guest_has_closed && !self.remote_is_shut && !self.remote_has_failed {
            self.remote.mark_whole();
            self.remote_is_shut = self.remote.stream().poll_shutdown(cx).is_ready();
        }
    }

    fn read_remote(&mut self, cx: &mut Context) {
        while !self.remote_has_closed && self.endpoint.with_socket(|socket| socket.can_send()) {
            let read = self.endpoint.with_socket(|socket| {
                socket.send(|room| {
                    let mut room = ReadBuf::new(room);
                    let outcome = self.remote.stream().poll_read(cx, &mut room);
                    let length = room.filled().len();
                    (length, outcome.map_ok(|()| length))
                })
            });
            match read {
                Ok(Poll::Pending) | Err(_) => return,
                Ok(Poll::Ready(Ok(1..))) => {}
                Ok(Poll::Ready(end)) => {
                    self.remote_has_closed = true;
                    self.remote_has_failed |= end.is_err();
                    if !self.remote_has_failed {
                        self.endpoint.with_socket(|socket| socket.close());
                    }
                }
            }
        }
    }

    fn probe_if_due(&mut self, writer: &FrameWriter) -> bool {
        let state = self.endpoint.state();
        let awaits_guest = match state {
            State::FinWait1 | State::Closing | State::LastAck => true,
            // A guest may drop a flow that it has closed without sending anything.
            State::CloseWait => true,
            _ => self.endpoint.with_socket(|socket| socket.send_queue() > 0),
        };
        let (now, progress) = (Instant::now(), (self.endpoint.acked(), state));
        self.stall
            .take_if(|stall| !awaits_guest || stall.progress != progress);
        if self.must_resume {
            self.must_resume = false;
            self.endpoint.ask_for_lost(writer);
        } else if !awaits_guest {
            return false;
        } else {
            let first = Stall {
                progress,
                probe_at: now + FIRST_PROBE,
                interval: FIRST_PROBE,
            };
            let stall = self.stall.get_or_insert(first);
            if now < stall.probe_at {
                return false;
            }
            stall.interval = LONGEST_PROBE.min(2 * stall.interval);
            stall.probe_at = now + stall.interval;
        }
        self.endpoint.probe(writer);
        true
    }

    /// Sets the flow's timer once nothing is left to send, or resets a flow whose far side failed.
    fn wait(&mut self, cx: &mut Context, writer: &FrameWriter) {
        if self.remote_has_failed {
            // The server's last bytes precede the reset, unless the guest is not reading.
            let is_stuck = matches!(&self.stall, Some(stall) if stall.interval > 2 * FIRST_PROBE);
            if is_stuck || (self.remote_has_closed && self.endpoint.has_sent_all()) {
                return self.reset(writer);
            }
        }
        let retransmit_at = self
            .endpoint
            .next_timer()
            .map(|delay| Instant::now() + delay);
        let probe_at = self.stall.as_ref().map(|stall| stall.probe_at);
        let Some(deadline) = retransmit_at.into_iter().chain(probe_at).min() else {
            return;
        };
        let new_timer = || Box::pin(tokio::time::sleep_until(deadline));
        let timer = self.timer.get_or_insert_with(new_timer);
        // A timer that fires early costs less than one that is moved for each segment.
        if timer.is_elapsed() || deadline < timer.deadline() {
            timer.as_mut().reset(deadline);
        }
        if timer.as_mut().poll(cx).is_ready() {
            cx.waker().wake_by_ref();
        }
    }
}
