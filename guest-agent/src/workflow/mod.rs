//! A whole workflow in one guest.
//!
//! The conductor runs the interpreter. Each sandbox is a [`lane`]: an agent of its own, to which
//! the conductor is the host. So a function has the sandbox and the rewind that it has anywhere,
//! and one lane's rewind holds up no other.

mod calls;
mod crew;
mod dispatch;
mod fleet;
mod lane;
mod memory;
mod nursery;
mod payload;
mod placement;
mod run;

use std::rc::Rc;

use fcfaas_protocol::workflow::{Capacity, Order};
use fcfaas_protocol::{GuestMessage, Status};
use fcfaas_workflow::StateMachine;
use rustix::process::{Resource, getrlimit, setrlimit};

use self::fleet::Fleet;
use self::nursery::Agent;
use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::platform::Layout;
use crate::waiter::Waiter;

/// JSONata frees a chain of closures by recursion. The kernel leaves 128 MiB free below a stack.
const STACK_BYTES: u64 = 120 << 20;

pub(crate) struct Conductor {
    fleet: Fleet,
    machine: Option<Rc<StateMachine>>,
}

impl Conductor {
    pub fn new(layout: &Layout, agent: Agent, channel: &mut Channel) -> Result<Self> {
        let fleet = Fleet::new(layout, agent, channel)?;
        // Only now, so that no function inherits it.
        let mut limit = getrlimit(Resource::Stack);
        limit.current = Some(limit.maximum.unwrap_or(u64::MAX).min(STACK_BYTES));
        setrlimit(Resource::Stack, limit).step("raise a limit")?;
        Ok(Self {
            fleet,
            machine: None,
        })
    }

    pub fn obey(&mut self, order: Order, payload: Vec<u8>, waiter: &mut Waiter) -> Result<()> {
        match (order, &self.machine) {
            (Order::Member(member), None) => self.fleet.enlist(*member),
            (Order::Credentials(index, credentials), _) => self.fleet.entrust(index, credentials),
            (Order::Load(capacity), None) => self.load(capacity, &payload, waiter),
            (Order::Execute(execution), Some(machine)) => {
                run::execute(machine, *execution, payload, &mut self.fleet, waiter)?;
                waiter.channel.report(match self.fleet.repeats_init() {
                    true => Status::Initialising,
                    false => Status::Rewinding,
                })?;
                let status = self.fleet.settle(waiter)?;
                payload::FilePayload::close_spent();
                waiter.channel.report(status)
            }
            // Its execution has ended.
            (Order::Answer(..), Some(_)) => Ok(()),
            _ => Err(Error::OutOfTurn(
                "an order that the workflow is in no state for",
            )),
        }
    }

    fn load(&mut self, capacity: Capacity, definition: &[u8], waiter: &mut Waiter) -> Result<()> {
        waiter.channel.report(Status::Initialising)?;
        self.machine = Some(StateMachine::parse(&String::from_utf8_lossy(definition))?.into());
        let loaded = self.fleet.load(capacity, waiter)?;
        waiter
            .channel
            .send(&GuestMessage::Loaded(Box::new(loaded)), &[])?;
        waiter.channel.report(Status::Ready(None))
    }

    /// Stops all function code, and drops all credentials.
    pub fn park(&mut self, waiter: &mut Waiter) -> Result<()> {
        self.fleet.park(waiter)
    }

    /// Runs what is left of each function's init.
    pub fn finish_init(&mut self, waiter: &mut Waiter) -> Result<()> {
        waiter.channel.report(Status::Initialising)?;
        let status = self.fleet.finish_init(waiter)?;
        waiter.channel.report(status)
    }

    /// Takes note that this guest is one of several copies.
    pub fn diverge(&mut self) {
        self.fleet.diverge();
    }
}
