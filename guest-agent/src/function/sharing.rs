//! Finds how much of init may be shared, and leaves the program at that point.
//!
//! Lambda never starts two requests from one copy of initialised memory. So init is shared only
//! as far as no value repeats and no connection breaks. Each run either proves a point safe, or
//! shows an obstacle and so an earlier point to try.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use fcfaas_protocol::network::by_name;
use fcfaas_protocol::{
    Checkpoint, Loaded, MAX_INIT_RUNS, Obstacle, ObstacleKind, Runtime, SharedInit, Sharing,
};
use fcfaas_rewind::Tracker;

use super::program::{Init, Program};
use super::{Context, rehearsal};
use crate::error::Result;
use crate::network::Network;
use crate::passing::Body;
use crate::sandbox::LauncherOrder;
use crate::waiter::Waiter;
use crate::{isolation, warmup};

/// How long a checkpoint waits for the threads to block. A thread that is still working by then
/// repeats that work in every request.
const SETTLING_TIME: Duration = Duration::from_secs(2);
/// The point before the handler's module is loaded, which every launcher knows.
const START: &str = "start";

/// A loaded function.
pub(super) struct Shared {
    /// The program, or `None` if nothing is shared.
    pub program: Option<Program>,
    pub loaded: Loaded,
}

/// Why a point in init cannot be shared, and which point to try next.
struct Rejection {
    obstacle: Obstacle,
    next: SharedInit,
}

/// How one run of init ended.
enum Run {
    Proved(Box<Program>),
    Rejected(Rejection),
    /// The rehearsal failed, so the next run tries the same point without it.
    RehearsalFailed,
}

struct Search<'a> {
    context: &'a mut Context,
    waiter: &'a mut Waiter,
    /// A started runtime, for the first run.
    waiting: Option<Program>,
    tracker: Tracker,
    loaded: Loaded,
    sharing: Sharing,
    /// Whether an earlier `Load` has proved `sharing` already.
    is_proven: bool,
    /// The duration of the latest init that ran to its end.
    whole_init: Duration,
}

/// Runs init, and leaves the program ready for a snapshot.
pub(super) fn load(
    context: &mut Context,
    waiting: Option<Program>,
    waiter: &mut Waiter,
) -> Init<Shared> {
    let (tracker, traffic) = (Tracker::best(), context.network.traffic()?);
    let known = context.spec.sharing.clone();
    let mut search = Search {
        loaded: Loaded {
            checkpoint: match context.spec.checkpoint {
                true => Checkpoint::Taken,
                false => Checkpoint::NotRequested,
            },
            tracker: isolation::reported(tracker),
            warmups: 0,
            sharing: None,
            used_network: false,
            held_key_ids: Vec::new(),
            warnings: Vec::new(),
        },
        is_proven: known.is_some(),
        sharing: known.unwrap_or(Sharing::WHOLE),
        whole_init: Duration::ZERO,
        context,
        waiter,
        waiting,
        tracker,
    };
    let program = match search.run()? {
        Ok(program) => program,
        Err(error) => return Ok(Err(error)),
    };
    let (mut loaded, sharing) = (search.loaded, search.sharing);
    let keeps_anything = program.is_some() || !context.answers.is_empty();
    // A reused or idle instance also keeps the data that the repeated part fetched.
    loaded.used_network =
        sharing.repeats_traffic || keeps_anything && context.network.traffic()? != traffic;
    if program.as_ref().is_some_and(Program::holds_keys) {
        (loaded.held_key_ids).extend(waiter.channel.credentials.key_id());
    }
    loaded.sharing = is_shared(context).then_some(sharing);
    Ok(Ok(Shared { program, loaded }))
}

fn is_shared(context: &Context) -> bool {
    context.spec.checkpoint || context.spec.is_cloned
}

impl Search<'_> {
    /// Whether obstacles limit sharing. Under SnapStart, the function's owner handles them.
    fn is_judged(&self) -> bool {
        is_shared(self.context) && !self.context.spec.snap_start
    }

    fn run(&mut self) -> Init<Option<Program>> {
        let is_opaque = self.context.spec.launcher() == Runtime::Provided;
        if is_opaque && self.is_judged() && !self.is_proven {
            self.move_point_earlier(opaque());
        }
        for run in 1.. {
            if self.sharing.shared == SharedInit::Nothing {
                break;
            }
            match self.try_point()? {
                Ok(Run::Proved(program)) => return Ok(Ok(Some(*program))),
                Ok(Run::RehearsalFailed) => self.sharing.skips_rehearsal = true,
                // Give up early enough that a trial and a last, unshared run fit within the limit.
                Ok(Run::Rejected(rejection)) if run + 2 >= MAX_INIT_RUNS => self
                    .move_point_earlier(Rejection {
                        next: SharedInit::Nothing,
                        ..rejection
                    }),
                Ok(Run::Rejected(rejection)) => self.move_point_earlier(rejection),
                Err(error) => return Ok(Err(error)),
            }
        }
        self.loaded.warmups = 0;
        if !self.is_proven {
            let (started, traffic) = (Instant::now(), self.context.network.traffic()?);
            let order = LauncherOrder::Unshared;
            let program = match Program::start(self.context, &order, self.waiter)? {
                Ok(program) => program,
                Err(error) => return Ok(Err(error)),
            };
            self.measure(&program, started, &traffic)?;
            self.discard(program)?;
        }
        Ok(Ok(None))
    }

    fn move_point_earlier(&mut self, Rejection { obstacle, next }: Rejection) {
        let is_stuck = next == self.sharing.shared;
        self.sharing.shared = if is_stuck { SharedInit::Nothing } else { next };
        // An obstacle with no place only shows that the earlier one began sooner, so keep the
        // earlier.
        let earlier = self.sharing.obstacle.take();
        let keeps_earlier = |it: &Obstacle| obstacle.place.is_none() && it.kind == obstacle.kind;
        self.sharing.obstacle = Some(earlier.filter(keeps_earlier).unwrap_or(obstacle));
        self.is_proven = false;
    }

    /// Runs init up to the point that `sharing` has, and takes the checkpoint there.
    fn try_point(&mut self) -> Init<Run> {
        let prepares = self.rehearses();
        let until = match &self.sharing.shared {
            SharedInit::Until(point) => Some(point.clone()),
            _ => None,
        };
        let order = match is_shared(self.context) {
            true => LauncherOrder::Watch { until, prepares },
            false => LauncherOrder::Unshared,
        };
        let started = Instant::now();
        let program = match self.waiting.take() {
            Some(waiting) => waiting.take_on(self.context, &order, self.waiter)?,
            None => Program::start(self.context, &order, self.waiter)?,
        };
        let mut program = match program {
            Ok(program) => program,
            Err(error) if prepares && rehearsal::may_have_caused(&self.context.spec, &error) => {
                self.warn_of_no_rehearsal("init then runs out of memory");
                return Ok(Ok(Run::RehearsalFailed));
            }
            Err(error) => return Ok(Err(error)),
        };
        self.loaded.warmups = 0;
        if program.api.is_waiting() {
            self.whole_init = program.head_start + started.elapsed();
            // Init may have ended without reaching the point, as one run can differ from another.
            if let SharedInit::Until(_) = self.sharing.shared {
                self.sharing = Sharing {
                    skips_rehearsal: self.sharing.skips_rehearsal,
                    ..Sharing::WHOLE
                };
            }
        } else if !self.is_proven {
            self.sharing.repeated = self.whole_init.saturating_sub(started.elapsed());
        }
        let proof = match self.flush_and_judge(&mut program)? {
            Some(rejection) => Ok(Some(rejection)),
            None if self.rehearse(&mut program)? => self.prove(&mut program)?,
            None => return self.discard(program).map(|()| Ok(Run::RehearsalFailed)),
        };
        match proof.transpose() {
            None => Ok(Ok(Run::Proved(Box::new(program)))),
            Some(ended) => self.discard(program).map(|()| ended.map(Run::Rejected)),
        }
    }

    /// Whether to rehearse. Without that, each rewound request runs its libraries cold.
    fn rehearses(&self) -> bool {
        self.context.spec.checkpoint && !self.sharing.skips_rehearsal
    }

    /// Rehearses, if that is wanted. Returns whether the program is still safe to share.
    fn rehearse(&mut self, program: &mut Program) -> Result<bool> {
        if !self.rehearses() || program.api.init_report().is_none() {
            return Ok(true);
        }
        let trouble = match rehearsal::run(program, self.waiter)? {
            Ok(()) => self.judge(program)?.map(|it| it.obstacle.what),
            Err(why) => Some(why),
        };
        let report = program.api.init_report();
        let declined = report.and_then(|it| it.unrehearsed.as_ref());
        if let Some(why) = trouble.as_ref().or(declined) {
            self.warn_of_no_rehearsal(why);
        }
        Ok(trouble.is_none())
    }

    fn warn_of_no_rehearsal(&mut self, why: &str) {
        let warning = format!("its libraries are not rehearsed, so give it a warm-up event: {why}");
        if self.context.spec.warmup.is_none() && !self.loaded.warnings.contains(&warning) {
            self.loaded.warnings.push(warning);
        }
    }

    fn discard(&mut self, program: Program) -> Result<()> {
        program.end(self.waiter)?;
        self.context.network.wait_out_connections().map(drop)
    }

    /// Runs the warm-up, takes the checkpoint, and tries the rest of init from there.
    fn prove(&mut self, program: &mut Program) -> Init<Option<Rejection>> {
        if self.sharing.shared == SharedInit::Whole {
            match self.warm_up(program)? {
                Ok(None) => {}
                ended => return Ok(ended),
            }
        }
        if self.context.spec.snap_start {
            let hooks = program.run_snapshot_hooks(&self.context.spec, self.waiter)?;
            if let Err(error) = hooks {
                return Ok(Err(error));
            }
        }
        if let Some(rejection) = self.stop(program)? {
            return Ok(Ok(Some(rejection)));
        }
        program.sandbox.draws.stop_judging();
        let needs_trial = self.is_judged() && !self.is_proven && program.isolation.is_some();
        match needs_trial && program.api.is_restoring() {
            true => self.try_the_rest(program).map(Ok),
            false => Ok(Ok(None)),
        }
    }

    /// Finishes init's background work, which every request would otherwise repeat, and judges it.
    fn flush_and_judge(&mut self, program: &mut Program) -> Result<Option<Rejection>> {
        let rejection = self.judge(program)?;
        if rejection.is_some() || !is_shared(self.context) {
            return Ok(rejection);
        }
        match program.finish_background_work(self.waiter)? {
            Ok(()) => self.judge(program),
            Err(failure) => Ok(Some(
                self.irreversible(format!("its work in the background failed: {failure}")),
            )),
        }
    }

    fn warm_up(&mut self, program: &mut Program) -> Init<Option<Rejection>> {
        let Some(warmup) = self.context.spec.warmup.clone() else {
            return Ok(Ok(None));
        };
        if program.api.is_restoring() {
            let why = "the warm-up is left out, as the runtime takes its snapshot before any event";
            self.loaded.warnings.push(why.to_owned());
            return Ok(Ok(None));
        }
        let mut times = Vec::new();
        while !warmup::is_done(warmup.count, &times) {
            let (spec, waiter) = (&self.context.spec, &mut *self.waiter);
            let (invocation, started) = (warmup::invocation(times.len() + 1), Instant::now());
            let event = Body::Bytes(warmup.event.clone().into());
            let finished = match program.run(spec, &invocation, event, started, waiter)? {
                Ok(outcome) if outcome.failed => return Ok(Err(outcome.payload)),
                Ok(_) => program.wait_until_waiting(spec, started, waiter)?,
                Err(failure) => Err(failure),
            };
            if let Err(failure) = finished {
                return Ok(Err(failure.to_json(Some(&invocation.request_id))));
            }
            times.push(started.elapsed());
            self.loaded.warmups += 1;
            if let Some(rejection) = self.judge(program)? {
                return Ok(Ok(Some(rejection)));
            }
        }
        self.flush_and_judge(program).map(Ok)
    }

    /// Takes the checkpoint or freezes the program, and judges it again now that it cannot run.
    fn stop(&mut self, program: &mut Program) -> Result<Option<Rejection>> {
        if !is_shared(self.context) {
            return Ok(None);
        }
        if let Err(failure) = program.tidy(self.waiter)? {
            let what = format!("it did not come to rest: {failure}");
            return Ok(Some(self.irreversible(what)));
        }
        program.settle(SETTLING_TIME, self.waiter)?;
        if self.is_judged() && !program.sandbox.is_alone() {
            let what = "it left a child process running".to_owned();
            return Ok(Some(self.irreversible(what)));
        }
        let spec = &self.context.spec;
        if spec.checkpoint
            && let Err(why) = program.checkpoint(spec, self.tracker)
        {
            if self.is_judged() {
                return Ok(Some(self.irreversible(why)));
            }
            self.loaded.checkpoint = Checkpoint::Refused(why);
        }
        program.freeze()?;
        let cut = program.isolation.iter().flat_map(|it| it.cut_peers());
        let open = self.context.network.open_connections()?.into_iter();
        let cut = cut.filter(|&it| !Network::is_agents(it));
        let peers: Vec<_> = cut.chain(open.map(|it| it.peer)).collect();
        if !self.is_judged() {
            self.loaded.warnings.extend(peers.iter().map(|peer| {
                let peer = by_name(&peer.to_string());
                format!(
                    "SnapStart cuts the connection to {peer} that init opened: make it again in \
                     a hook, or turn SnapStart off"
                )
            }));
            return Ok(None);
        }
        let held = peers.first().copied().map(open_connection);
        let rejection = self.judge(program)?;
        Ok(rejection.or(held.map(|it| self.before(it, Some(START.to_owned())))))
    }

    /// Runs the rest of init and undoes it, to see that both work, and what they cost.
    fn try_the_rest(&mut self, program: &mut Program) -> Result<Option<Rejection>> {
        let (started, traffic) = (Instant::now(), self.context.network.traffic()?);
        if program.restore(&self.context.spec, self.waiter)?.is_err() {
            let what = "the rest of it failed when run from a checkpoint".to_owned();
            return Ok(Some(self.irreversible(what)));
        }
        self.measure(program, started, &traffic)?;
        let refusal = program.rewind().err();
        self.context.network.wait_out_connections()?;
        Ok(refusal.map(|why| self.irreversible(why.replace("the request", "the rest of it"))))
    }

    /// Notes the cost of the repeated part of init, which has just ended.
    fn measure(&mut self, program: &Program, started: Instant, traffic: &str) -> Result<()> {
        self.sharing.repeated = started.elapsed();
        self.sharing.repeats_traffic = self.context.network.traffic()? != traffic;
        let peers = program.api.init_report().map(|it| it.peers.iter());
        let is_outside = |peer: &&String| peer.parse().is_ok_and(|it| !Network::is_agents(it));
        let peers = peers.into_iter().flatten().filter(is_outside);
        self.sharing.repeated_peers = peers.take(8).cloned().collect();
        Ok(())
    }

    /// Finds the earliest thing that the program has done, and that may not be shared.
    fn judge(&self, program: &mut Program) -> Result<Option<Rejection>> {
        if !self.is_judged() {
            return Ok(None);
        }
        program.serve_draws();
        // A wrapper may have run something else in the launcher's place.
        let Some(report) = program.api.init_report() else {
            return Ok(Some(opaque()));
        };
        // Listing connections takes milliseconds, and each warm-up is judged, so skip it if
        // possible.
        let connections = match report.actions.iter().any(|action| action.socket.is_some()) {
            true => self.context.network.open_connections()?,
            false => Vec::new(),
        };
        let unseen_draw = program.sandbox.draws.first.as_ref();
        let reported = report.actions.iter().find_map(|action| {
            let mut obstacle = match action.socket {
                Some(inode) => {
                    open_connection(connections.iter().find(|it| it.inode == inode)?.peer)
                }
                None => unplaced(ObstacleKind::Entropy, action.what.as_ref().or(unseen_draw)?),
            };
            obstacle.place.clone_from(&action.place);
            Some(self.before(obstacle, action.point.clone()))
        });
        Ok(reported.or_else(|| {
            let obstacle = unplaced(ObstacleKind::Entropy, unseen_draw?);
            Some(self.before(obstacle, Some(START.to_owned())))
        }))
    }

    fn irreversible(&self, what: String) -> Rejection {
        self.before(unplaced(ObstacleKind::Irreversible, what), None)
    }

    /// Picks the point to try before an obstacle. Init was judged before any warm-up ran, so an
    /// obstacle after a warm-up is the warm-up's.
    fn before(&self, obstacle: Obstacle, point: Option<String>) -> Rejection {
        let next = match point {
            _ if self.loaded.warmups > 0 => SharedInit::WithoutWarmup,
            Some(point) if !point.contains('\0') => SharedInit::Until(point),
            _ => SharedInit::Nothing,
        };
        Rejection { obstacle, next }
    }
}

fn opaque() -> Rejection {
    let what = "a custom runtime can seed its generators unseen";
    Rejection {
        obstacle: unplaced(ObstacleKind::Opaque, what),
        next: SharedInit::Nothing,
    }
}

fn open_connection(peer: SocketAddr) -> Obstacle {
    let what = format!("it keeps a connection to {peer}");
    unplaced(ObstacleKind::Connection, what)
}

fn unplaced(kind: ObstacleKind, what: impl Into<String>) -> Obstacle {
    let (what, place) = (what.into(), None);
    Obstacle { kind, what, place }
}
