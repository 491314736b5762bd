//! A whole workflow in one guest.
//!
//! The [`WorkflowRunner`] runs the interpreter. Each sandbox has an agent of its own, to which the
//! runner is the host. So a function is confined and rewound as it is anywhere else, and one
//! sandbox's rewind holds up no other.

mod calls;
mod dispatch;
mod function;
mod journal;
mod lanes;
mod manager;
mod memory;
mod payload;
mod placement;
mod run;
mod sandbox_handle;
mod spawner;

use std::rc::Rc;

use fcfaas_protocol::workflow::{Capacity, Order};
use fcfaas_protocol::{GuestMessage, Status};
use fcfaas_workflow::StateMachine;
use rustix::process::{Resource, getrlimit, setrlimit};

use self::manager::SandboxManager;
use self::spawner::Agent;
use crate::channel::Channel;
use crate::error::{Error, Result, Step};
use crate::platform::Layout;
use crate::waiter::Waiter;

/// The stack limit. JSONata frees closures by recursion, and the kernel leaves a stack 128 MiB.
const STACK_BYTES: u64 = 120 << 20;

pub(crate) struct WorkflowRunner {
    manager: SandboxManager,
    machine: Option<Rc<StateMachine>>,
    /// The last definition that the host gave for one execution, as the next may need it too.
    other: Option<(Vec<u8>, Rc<StateMachine>)>,
    /// Whether the next execution runs `other`.
    runs_other: bool,
}

impl WorkflowRunner {
    pub fn new(layout: &Layout, agent: Agent, channel: &mut Channel) -> Result<Self> {
        let manager = SandboxManager::new(layout, agent, channel)?;
        // Raised only after the spawner has forked, so that no function inherits the limit.
        let mut limit = getrlimit(Resource::Stack);
        limit.current = Some(limit.maximum.unwrap_or(u64::MAX).min(STACK_BYTES));
        setrlimit(Resource::Stack, limit).step("raise a limit")?;
        Ok(Self {
            manager,
            machine: None,
            other: None,
            runs_other: false,
        })
    }

    pub fn handle_order(
        &mut self,
        order: Order,
        payload: Vec<u8>,
        waiter: &mut Waiter,
    ) -> Result<()> {
        match (order, &self.machine) {
            (Order::Member(member), None) => self.manager.add_function(*member),
            (Order::Credentials(index, credentials), _) => {
                self.manager.set_credentials(index, credentials)
            }
            (Order::Load(capacity), None) => self.load(capacity, &payload, waiter),
            (Order::Define, Some(_)) => {
                if self.other.as_ref().is_none_or(|(text, _)| *text != payload) {
                    let machine = parse(&payload)?;
                    self.other = Some((payload, machine));
                }
                self.runs_other = true;
                Ok(())
            }
            (Order::Execute(execution), Some(loaded)) => {
                let other = self.other.as_ref().map(|(_, machine)| machine);
                let runs_other = std::mem::take(&mut self.runs_other);
                let machine = other.filter(|_| runs_other).unwrap_or(loaded);
                run::execute(machine, *execution, payload, &mut self.manager, waiter)?;
                waiter.channel.report(match self.manager.repeats_init() {
                    true => Status::Initialising,
                    false => Status::Rewinding,
                })?;
                let status = self.manager.settle(waiter)?;
                payload::FilePayload::close_spent();
                waiter.channel.report(status)
            }
            // The execution that these are for has left.
            (Order::Answer(..) | Order::Stored | Order::Deliver | Order::Pause, Some(_)) => Ok(()),
            _ => Err(Error::OutOfTurn(
                "an order that the workflow is in no state for",
            )),
        }
    }

    fn load(&mut self, capacity: Capacity, definition: &[u8], waiter: &mut Waiter) -> Result<()> {
        waiter.channel.report(Status::Initialising)?;
        self.machine = Some(parse(definition)?);
        let loaded = self.manager.load(capacity, waiter)?;
        let message = GuestMessage::Loaded(Box::new(loaded));
        waiter.channel.send(&message, &[])?;
        waiter.channel.report(Status::Ready(None))
    }

    /// Stops all function code, and drops all credentials.
    pub fn park(&mut self, waiter: &mut Waiter) -> Result<()> {
        self.manager.park(waiter)
    }

    /// Runs what is left of each function's init.
    pub fn finish_init(&mut self, waiter: &mut Waiter) -> Result<()> {
        waiter.channel.report(Status::Initialising)?;
        let status = self.manager.finish_init(waiter)?;
        waiter.channel.report(status)
    }

    /// Takes note that this guest is one of several copies.
    pub fn diverge(&mut self) {
        self.manager.diverge();
    }
}

fn parse(definition: &[u8]) -> Result<Rc<StateMachine>> {
    Ok(StateMachine::parse(&String::from_utf8_lossy(definition))?.into())
}
