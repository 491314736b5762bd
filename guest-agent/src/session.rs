//! The conversation with the host.

use std::ops::Range;

use fcfaas_protocol::workflow::Order;
use fcfaas_protocol::{Frame, GuestMessage, HostMessage, Status};

use crate::channel::Channel;
use crate::error::{self, Error, Result, Step};
use crate::function::{Function, StartedRuntime};
use crate::platform::{LaneFile, Layout, Platform};
use crate::process::ProcessPlatform;
use crate::waiter::Waiter;
use crate::workflow::WorkflowRunner;

/// How many pages are touched between two looks at the channel.
const PAGES_PER_POLL: usize = 16;

/// Serves every host that connects, until the platform says that none will.
///
/// The caller must have no other threads and no other children.
pub fn serve(platform: &mut impl Platform) -> Result<()> {
    // The function or the workflow outlives a connection, since a snapshot resets vsock.
    let (mut workflow, mut function, mut runtime) = (None, None, None);
    while let Some(stream) = platform.accept().step("accept the host")? {
        let is_local = platform.layout().station.is_some();
        let mut session = Session {
            platform,
            waiter: Waiter::new(Channel::new(stream, is_local)?)?,
            function: &mut function,
            workflow: &mut workflow,
            runtime: &mut runtime,
            greeted: false,
            lane_files: Vec::new(),
        };
        session.run();
    }
    Ok(())
}

/// One connection from the host.
struct Session<'a, P> {
    platform: &'a mut P,
    waiter: Waiter,
    function: &'a mut Option<Function>,
    workflow: &'a mut Option<WorkflowRunner>,
    runtime: &'a mut Option<StartedRuntime>,
    /// Whether a `Hello` came since the guest could last have been saved.
    greeted: bool,
    lane_files: Vec<LaneFile>,
}

impl<P: Platform> Session<'_, P> {
    fn run(&mut self) {
        loop {
            let error = match self.next_frame().and_then(|frame| self.answer(frame)) {
                Ok(()) => continue,
                Err(Error::Disconnected) => return,
                Err(error) => error,
            };
            (*self.function, *self.workflow, *self.runtime) = (None, None, None);
            let channel = &mut self.waiter.channel;
            let fault = GuestMessage::Fault(error::chain(&error));
            let told = channel.send(&fault, &[]).and_then(|()| channel.flush());
            if told.is_err() || matches!(error, Error::Frame(_)) {
                return;
            }
        }
    }

    fn next_frame(&mut self) -> Result<Frame<HostMessage>> {
        loop {
            if let Some(frame) = self.waiter.channel.next_frame()? {
                return Ok(frame);
            }
            self.waiter.channel.flush()?;
            match self.function {
                Some(function) => function.idle(&mut self.waiter)?,
                None => drop(self.waiter.wait(std::iter::empty(), None)?),
            }
        }
    }

    fn touch(&mut self, runs: Vec<Range<u32>>) -> Result<()> {
        self.waiter.channel.flush()?;
        for (count, page) in runs.into_iter().flatten().enumerate() {
            if count.is_multiple_of(PAGES_PER_POLL) && self.waiter.channel.has_news()? {
                break;
            }
            self.platform.touch(page);
        }
        Ok(())
    }

    /// Handles one message. A function that is not ready afterwards is torn down.
    fn answer(&mut self, frame: Frame<HostMessage>) -> Result<()> {
        let waiter = &mut self.waiter;
        match frame.message {
            HostMessage::Hello(hello) => {
                let refreshed = self.platform.refresh(&hello);
                refreshed.step("refresh the clock and the randomness")?;
                self.greeted = true;
                waiter.channel.send(&GuestMessage::Welcome, &[])
            }
            _ if !self.greeted => Err(Error::OutOfTurn("a message before Hello")),
            HostMessage::Park => {
                self.greeted = false;
                waiter.channel.credentials.forget();
                if let Some(function) = self.function {
                    function.park(waiter)?;
                }
                if let Some(workflow) = self.workflow {
                    workflow.park(waiter)?;
                }
                waiter.channel.send(&GuestMessage::Parked, &[])
            }
            HostMessage::Credentials(credentials) => {
                let key_store = &mut waiter.channel.credentials;
                key_store.store(credentials).step("keep the credentials")
            }
            HostMessage::Clock(now) => self.platform.follow_clock(now).step("set the clock"),
            HostMessage::Scrub { bytes } => self.platform.scrub(bytes).step("zero freed memory"),
            HostMessage::Touch(runs) => self.touch(runs),
            HostMessage::Diverge => {
                self.function.iter_mut().for_each(Function::diverge);
                self.workflow.iter_mut().for_each(WorkflowRunner::diverge);
                Ok(())
            }
            // The request or execution to cancel has already ended.
            HostMessage::Cancel => Ok(()),
            HostMessage::Waited(_) => Err(Error::OutOfTurn("Waited with no question")),
            HostMessage::StartRuntime(_) | HostMessage::Workflow(Order::Begin)
                if self.runtime.is_some() =>
            {
                Err(Error::OutOfTurn("a runtime that waits for a function"))
            }
            HostMessage::Load(_)
            | HostMessage::StartRuntime(_)
            | HostMessage::Workflow(Order::Begin)
                if self.function.is_some() || self.workflow.is_some() =>
            {
                Err(Error::OutOfTurn("a second Load"))
            }
            HostMessage::StartRuntime(spec) => {
                let layout = self.platform.layout();
                *self.runtime = Some(StartedRuntime::start(*spec, layout, waiter)?);
                waiter.channel.report(Status::Ready(None))
            }
            HostMessage::Load(spec) => {
                waiter.channel.report(Status::Initialising)?;
                self.platform.attach_code().step("attach the code")?;
                let layout = Layout {
                    lane_files: std::mem::take(&mut self.lane_files),
                    ..self.platform.layout().clone()
                };
                *self.function = Function::load(*spec, &layout, self.runtime.take(), waiter)?;
                Ok(())
            }
            HostMessage::Workflow(Order::Inherit(function)) => {
                let file = waiter.channel.take_attached()?.into();
                self.lane_files.push(LaneFile { file, function });
                Ok(())
            }
            HostMessage::Workflow(Order::Begin) => {
                self.platform.attach_code().step("attach the code")?;
                let agent = |layout| serve(&mut ProcessPlatform::new(layout));
                let (layout, channel) = (self.platform.layout(), &mut waiter.channel);
                *self.workflow = Some(WorkflowRunner::new(layout, agent, channel)?);
                Ok(())
            }
            HostMessage::Workflow(order) => {
                let workflow = self.workflow.as_mut();
                let workflow = workflow.ok_or(Error::OutOfTurn("an order with no workflow"))?;
                workflow.handle_order(order, frame.payload, waiter)
            }
            HostMessage::Invoke(invocation) => {
                let event = waiter.channel.event(frame.payload)?;
                let function = self.function.take();
                let function = function.ok_or(Error::OutOfTurn("Invoke with no function"))?;
                *self.function = function.invoke(&invocation, event, waiter)?;
                Ok(())
            }
            HostMessage::FinishInit => match (self.function.take(), &mut self.workflow) {
                (Some(function), _) => {
                    *self.function = function.finish_init(waiter)?;
                    Ok(())
                }
                (None, Some(workflow)) => workflow.finish_init(waiter),
                (None, None) => Err(Error::OutOfTurn("FinishInit with no function")),
            },
            HostMessage::Rewind => {
                let function = self.function.take();
                let function = function.ok_or(Error::OutOfTurn("Rewind with no function"))?;
                *self.function = function.rewind(waiter)?;
                Ok(())
            }
        }
    }
}
