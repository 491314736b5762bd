//! The link between a Standard execution's guest and the owner of its journal.

use std::time::Duration;

use bytes::Bytes;
use fcfaas_model::{Error, Result, host_error};
use fcfaas_protocol::workflow::Order;
use fcfaas_workflow::Event;
use fcfaas_workflow::durable::{Delivery, Resumption, Step};
use tokio::sync::{Mutex, mpsc};

/// A guest sends its last step without waiting for the one before.
const STEPS_IN_FLIGHT: usize = 2;

/// A step from the guest, with the events since its previous step. Nothing in it is trusted.
pub struct ReportedStep {
    pub step: Step,
    pub events: Vec<Event>,
    /// Whether the guest's ending follows at once, so that one write can store both.
    pub is_last: bool,
}

/// The journal's end of the link.
pub struct JournalEnd {
    pub steps: mpsc::Receiver<ReportedStep>,
    orders: mpsc::UnboundedSender<(Order, Bytes)>,
}

/// The guest's end of the link.
pub struct GuestEnd {
    /// The execution's age at this instant.
    pub(super) age: (Duration, tokio::time::Instant),
    steps: mpsc::Sender<ReportedStep>,
    orders: Mutex<mpsc::UnboundedReceiver<(Order, Bytes)>>,
}

/// Links a journal to the guest that will resume an execution of this `age`. The bytes are the
/// input of its [`Run`](super::Run).
pub fn link(from: &Resumption, age: Duration) -> Result<(JournalEnd, GuestEnd, Bytes)> {
    let ((step_sender, steps), (orders, order_receiver)) =
        (mpsc::channel(STEPS_IN_FLIGHT), mpsc::unbounded_channel());
    let guest = GuestEnd {
        age: (age, tokio::time::Instant::now()),
        steps: step_sender,
        orders: order_receiver.into(),
    };
    let input = postcard::to_stdvec(from).map_err(Error::host)?;
    Ok((JournalEnd { steps, orders }, guest, input.into()))
}

/// Orders for a guest that has gone are dropped.
impl JournalEnd {
    /// Lets the guest start the tasks of its latest step.
    pub fn confirm(&self) {
        let _ = self.orders.send((Order::Stored, Bytes::new()));
    }

    pub fn deliver(&self, delivery: &Delivery) {
        let payload = postcard::to_stdvec(delivery).unwrap_or_default();
        let _ = self.orders.send((Order::Deliver, payload.into()));
    }

    /// Has the guest finish its running tasks, start no other, and park the execution.
    pub fn pause(&self) {
        let _ = self.orders.send((Order::Pause, Bytes::new()));
    }
}

impl GuestEnd {
    pub fn report(&self, step: &[u8], events: Vec<Event>, is_last: bool) -> Result<()> {
        let step = postcard::from_bytes(step);
        let step = ReportedStep {
            step: step.map_err(|_| host_error!("the guest sent a malformed step"))?,
            events,
            is_last,
        };
        let sent = self.steps.try_send(step);
        sent.map_err(|_| host_error!("the guest sent a step out of turn"))
    }

    /// Cancel-safe.
    pub async fn next_order(&self) -> Option<(Order, Bytes)> {
        self.orders.lock().await.recv().await
    }
}
