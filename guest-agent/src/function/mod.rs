//! The life of one function: its load, its requests, and what comes between them.

mod preconnect;
mod program;
mod rehearsal;
mod sharing;
mod started_runtime;

use std::time::Instant;

use fcfaas_protocol::{
    Afterwards, FunctionSpec, GuestMessage, Invocation, Loaded, ObstacleKind, Response,
    RewindReport, SharedInit, Status,
};

use self::preconnect::Preconnect;
use self::program::{Init, Program};
use self::sharing::Shared;
pub(crate) use self::started_runtime::StartedRuntime;
use crate::error::{Result, Step};
use crate::failure::Failure;
use crate::network::Network;
use crate::passing::Body;
use crate::platform::Layout;
use crate::runtime_api::{Outcome, RecordedAnswers};
use crate::sandbox::LauncherOrder;
use crate::waiter::Waiter;

/// The state that stays the same from one run of a function's program to the next.
struct Context {
    spec: FunctionSpec,
    layout: Layout,
    network: Network,
    answers: RecordedAnswers,
}

/// Whether the request that a rewind prepares for is already waiting.
#[derive(Clone, Copy)]
enum Next {
    Waiting,
    Later,
}

/// A function that can take a request.
///
/// Methods that may end the function take it by value, and return it if it survives.
pub(crate) struct Function {
    /// `None` if nothing is shared, and the next request's process has yet to start.
    program: Option<Program>,
    context: Context,
    loaded: Loaded,
    /// Whether the program has run the part of init that is not shared, and no request since.
    has_unshared_init: bool,
    /// Whether the guest was copied with `has_unshared_init` set, so that another has that state
    /// too.
    is_init_duplicated: bool,
    preconnect: Preconnect,
}

impl Function {
    /// Runs init and the warm-up, takes the checkpoint, and tells the host how it went.
    pub fn load(
        spec: FunctionSpec,
        layout: &Layout,
        runtime: Option<StartedRuntime>,
        waiter: &mut Waiter,
    ) -> Result<Option<Self>> {
        let (mut context, waiting) = match runtime {
            Some(runtime) => runtime
                .assign(spec)
                .map(|(context, it)| (context, Some(it)))?,
            None => (Context::new(spec, layout)?, None),
        };
        let known = (context.spec.sharing.as_ref()).and_then(|it| it.obstacle.as_ref());
        if known.is_some_and(|it| it.kind == ObstacleKind::Opaque) {
            context.use_image_entry_point();
        }
        let mut shared = sharing::load(&mut context, waiting, waiter)?;
        // The managed launcher may not suit an image's interpreter, so try the image's own client.
        if shared.is_err() && context.use_image_entry_point() {
            shared = sharing::load(&mut context, None, waiter)?;
        }
        let Shared { program, loaded } = match shared {
            Ok(shared) => shared,
            Err(error) => {
                waiter.channel.send(&GuestMessage::LoadFailed, &error)?;
                return Ok(None);
            }
        };
        (waiter.channel).send(&GuestMessage::Loaded(Box::new(loaded.clone())), &[])?;
        let function = Self {
            program,
            context,
            loaded,
            has_unshared_init: false,
            is_init_duplicated: false,
            preconnect: Preconnect::default(),
        };
        function.ready(None, waiter)
    }

    /// Serves one request, and rewinds if it asks for that.
    pub fn invoke(
        mut self,
        invocation: &Invocation,
        event: Body,
        waiter: &mut Waiter,
    ) -> Result<Option<Self>> {
        if let Some(program) = &mut self.program {
            program.forward_idle_output(waiter)?;
        }
        if self.preconnect.is_stale() {
            self.close_preconnected(waiter)?;
        }
        waiter.channel.report(Status::Busy)?;
        let needs_init = self.needs_init(waiter);
        let program = self.take_initialised(waiter)?;
        if needs_init {
            waiter.channel.report(Status::Busy)?;
        }
        let started = Instant::now();
        let mut program = match program {
            Ok(program) => program,
            Err(error) => {
                respond(invocation, Outcome::error(error), started, 0, waiter)?;
                return self.taint("its init failed".to_owned(), waiter);
            }
        };
        self.context.answers.seal();
        self.has_unshared_init = false;
        self.preconnect.forget();
        let spec = &self.context.spec;
        let attempt = program.run(spec, invocation, event, started, waiter)?;
        program.reseed = false;
        let (outcome, mut failure) = match attempt {
            Ok(outcome) => (outcome, None),
            Err(failure) => {
                let payload = failure.to_json(Some(&invocation.request_id));
                (Outcome::error(payload), Some(failure))
            }
        };
        let has_failed = outcome.failed;
        program.logs.forward(&mut waiter.channel)?;
        let max_memory_mib = program.sandbox.memory.most_used_mib();
        respond(invocation, outcome, started, max_memory_mib, waiter)?;
        // As on Lambda, a runtime may work on after its response, within the time limit.
        if failure.is_none() && !program.api.is_waiting() {
            waiter.channel.flush()?;
            failure = program.wait_until_waiting(spec, started, waiter)?.err();
            program.logs.forward(&mut waiter.channel)?;
        }
        if failure.is_none() && invocation.afterwards == Afterwards::Discard {
            let _unfinished = program.finish_background_work(waiter)?;
        }
        let is_out_of_tasks = |program: &Program| has_failed && program.sandbox.is_out_of_tasks();
        let program = self.program.insert(program);
        match (failure, invocation.afterwards) {
            // After a failure, only a function whose request the host cancelled can be rewound.
            (Some(Failure::Cancelled), _) if spec.checkpoint => self.rewind(waiter),
            (Some(failure), _) => self.taint(failure.to_string(), waiter),
            (None, Afterwards::Rewind) => self.rewind_for(Next::Later, waiter),
            // Later requests would fail as well, and only a rewind would end the processes.
            (None, _) if is_out_of_tasks(program) => {
                let cause = "the function used up its processes and threads, so later requests would fail; end those that it no longer needs";
                self.taint(cause.to_owned(), waiter)
            }
            (None, _) => self.ready(None, waiter),
        }
    }

    /// Undoes every request since the checkpoint, and runs the rest of init for the next.
    pub fn rewind(self, waiter: &mut Waiter) -> Result<Option<Self>> {
        self.rewind_for(Next::Waiting, waiter)
    }

    fn rewind_for(mut self, next: Next, waiter: &mut Waiter) -> Result<Option<Self>> {
        if let Some(program) = &mut self.program {
            // If the work stays unfinished, the rewind ends it or reports why it cannot.
            let _unfinished = program.finish_background_work(waiter)?;
        }
        waiter.channel.report(Status::Rewinding)?;
        waiter.channel.flush()?;
        let report = match self.undo(waiter)? {
            Ok(report) => report,
            Err(cause) => return self.taint(cause, waiter),
        };
        let needs_init = self.needs_init(waiter);
        let mut prepared = self.initialise(waiter)?;
        if let (Ok(()), Next::Later, Some(program)) = (&prepared, next, &mut self.program)
            && self.preconnect.is_wanted(program)
        {
            // This status lets the host send a request elsewhere if connecting takes longer than a
            // start.
            if !needs_init {
                waiter.channel.report(Status::Initialising)?;
            }
            if !self.preconnect.run(program, waiter)? {
                prepared = self.undo(waiter)?.map(drop);
            }
        }
        match prepared {
            Ok(()) => self.ready(Some(report), waiter),
            Err(cause) => self.taint(cause, waiter),
        }
    }

    fn undo(&mut self, waiter: &mut Waiter) -> Result<Result<RewindReport, String>> {
        let started = Instant::now();
        self.preconnect.forget();
        let starts_afresh = self.context.spec.checkpoint && self.shares(&SharedInit::Nothing);
        let report = match &mut self.program {
            Some(program) if !starts_afresh => {
                let report = program.rewind();
                program.logs.forward(&mut waiter.channel)?;
                report
            }
            _ => self.end_program(waiter)?.map(|()| RewindReport {
                duration: started.elapsed(),
                ..RewindReport::empty(self.loaded.tracker)
            }),
        };
        if report.is_ok() && !self.context.network.wait_out_connections()? {
            let cause = "the request left a connection whose peer does not take what was sent, and the next request could see it; read the reply before returning";
            return Ok(Err(cause.to_owned()));
        }
        Ok(report)
    }

    /// Ends the program. The inner error names kernel state that has outlived it.
    fn end_program(&mut self, waiter: &mut Waiter) -> Result<Result<(), String>> {
        if let Some(mut program) = self.program.take() {
            program.sandbox.memory.rewind();
            program.end(waiter)?;
        }
        let is_clear = self.context.network.wait_out_remains()?;
        let cause = "the request left a Unix socket in flight, or an IPv6 flow label, which the next request could see; release it before returning";
        Ok(is_clear.then_some(()).ok_or_else(|| cause.to_owned()))
    }

    /// Runs whatever init has left to do, while no request waits for it.
    pub fn finish_init(mut self, waiter: &mut Waiter) -> Result<Option<Self>> {
        match self.initialise(waiter)? {
            Ok(()) => self.ready(None, waiter),
            Err(cause) => self.taint(cause, waiter),
        }
    }

    /// Runs the rest of init, if any is due. The inner error is the cause of a taint.
    fn initialise(&mut self, waiter: &mut Waiter) -> Result<Result<(), String>> {
        let program = self.take_initialised(waiter)?;
        let describe =
            |error: Vec<u8>| format!("its init failed: {}", String::from_utf8_lossy(&error));
        Ok(program.map(|it| self.program = Some(it)).map_err(describe))
    }

    fn needs_init(&self, waiter: &Waiter) -> bool {
        self.program.as_ref().is_none_or(|program| {
            program.api.is_restoring()
                || self.is_init_duplicated
                || program.holds_old_keys(&waiter.channel.credentials)
        })
    }

    /// Takes the program out of `self`, after running init until it waits for an event.
    fn take_initialised(&mut self, waiter: &mut Waiter) -> Init<Program> {
        if !self.needs_init(waiter)
            && let Some(program) = self.program.take()
        {
            return Ok(Ok(program));
        }
        waiter.channel.report(Status::Initialising)?;
        let key_store = &waiter.channel.credentials;
        let holds_old_keys = (self.program.as_ref()).is_some_and(|it| it.holds_old_keys(key_store));
        if (std::mem::take(&mut self.is_init_duplicated) || holds_old_keys)
            && let Err(error) = self.load_again(waiter)?
        {
            return Ok(Err(error));
        }
        self.has_unshared_init = true;
        let has_old_parts = self.program.is_some() || !self.context.answers.is_empty();
        let program = self.run_the_rest(waiter)?;
        if program.is_ok() || !has_old_parts || self.context.spec.snap_start {
            return Ok(program);
        }
        // The shared part may have gone stale, as a password does, so retry with nothing shared.
        self.context.answers.clear();
        if let Some(sharing) = &mut self.loaded.sharing {
            sharing.shared = SharedInit::Nothing;
        }
        self.run_the_rest(waiter)
    }

    fn run_the_rest(&mut self, waiter: &mut Waiter) -> Init<Program> {
        let mut program = match self.program.take() {
            Some(program) => program,
            None => match Program::start(&self.context, &LauncherOrder::Unshared, waiter)? {
                Ok(program) => program,
                Err(error) => return Ok(Err(error)),
            },
        };
        match program.restore(&self.context.spec, waiter)? {
            Ok(()) => Ok(Ok(program)),
            Err(error) => program.end(waiter).map(|()| Err(error)),
        }
    }

    /// Replaces the program with one that has run the shared part of init again.
    fn load_again(&mut self, waiter: &mut Waiter) -> Init<()> {
        if let Some(program) = &mut self.program {
            let _unfinished = program.finish_background_work(waiter)?;
        }
        // Leftovers are harmless: they are from this caller, or the last rewind would have found
        // them.
        let _remains = self.end_program(waiter)?;
        self.context.spec.sharing.clone_from(&self.loaded.sharing);
        let shared = sharing::load(&mut self.context, None, waiter)?;
        Ok(shared.map(|it| (self.program, self.loaded) = (it.program, it.loaded)))
    }

    fn shares(&self, shared: &SharedInit) -> bool {
        (self.loaded.sharing.as_ref()).is_some_and(|it| it.shared == *shared)
    }

    /// Stops all of the function's code, until it is next given something to do.
    pub fn park(&mut self, waiter: &mut Waiter) -> Result<()> {
        // Connections that were opened ahead do not belong in a saved or copied guest.
        if self.preconnect.is_open() {
            self.close_preconnected(waiter)?;
        }
        self.program.iter_mut().try_for_each(Program::park)
    }

    fn close_preconnected(&mut self, waiter: &mut Waiter) -> Result<()> {
        let undone = self.undo(waiter)?.map_err(std::io::Error::other);
        undone.step("close the connections that were opened ahead")?;
        Ok(())
    }

    /// Takes note that this guest is one of several copies.
    pub fn diverge(&mut self) {
        self.is_init_duplicated |= self.has_unshared_init;
        self.program.iter_mut().for_each(|it| it.reseed = true);
    }

    /// Sleeps between requests, until the host or the function needs attention.
    pub fn idle(&mut self, waiter: &mut Waiter) -> Result<()> {
        match &mut self.program {
            Some(program) => program.idle(waiter),
            None => waiter.wait(std::iter::empty(), None).map(drop),
        }
    }

    fn ready(mut self, rewound: Option<RewindReport>, waiter: &mut Waiter) -> Result<Option<Self>> {
        self.program.iter_mut().for_each(Program::schedule_freeze);
        waiter.channel.report(Status::Ready(rewound))?;
        Ok(Some(self))
    }

    /// Tears the function down, and sends the last of its output before the cause.
    fn taint(self, cause: String, waiter: &mut Waiter) -> Result<Option<Self>> {
        waiter.channel.flush()?;
        if let Some(program) = self.program {
            program.end(waiter)?;
        }
        waiter.channel.report(Status::Tainted(cause))?;
        Ok(None)
    }
}

impl Context {
    fn new(spec: FunctionSpec, layout: &Layout) -> Result<Self> {
        Ok(Self {
            network: Network::create(spec.has_network, layout)?,
            layout: layout.clone(),
            answers: RecordedAnswers::default(),
            spec,
        })
    }

    /// Makes an image run its own entry point, not a managed launcher. False if it already does.
    fn use_image_entry_point(&mut self) -> bool {
        let image = self.spec.container.as_mut();
        image.and_then(|it| it.aws_client.take()).is_some()
    }
}

fn respond(
    invocation: &Invocation,
    outcome: Outcome,
    started: Instant,
    max_memory_mib: u32,
    waiter: &mut Waiter,
) -> Result<()> {
    let response = Response {
        request_id: invocation.request_id.clone(),
        failed: outcome.failed,
        duration: started.elapsed(),
        max_memory_mib,
        imported: outcome.imported,
    };
    let body = (outcome.spool).map_or(Body::Bytes(outcome.payload), Body::File);
    waiter.channel.respond(response, body)
}
