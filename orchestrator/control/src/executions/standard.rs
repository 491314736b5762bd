//! A Standard execution's turn, in which a guest resumes it from its journal, and the host stores
//! each of the guest's steps before the guest may start their tasks.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use fcfaas_engine::workflow::journal::{JournalEnd, ReportedStep, link};
use fcfaas_engine::workflow::{Ending, Mode};
use fcfaas_model::error::Retry;
use fcfaas_model::text::brief;
use fcfaas_model::{Context, Error, ErrorKind, Result, ensure};
use fcfaas_workflow::durable::Resumption;
use fcfaas_workflow::history::Limits;
use fcfaas_workflow::{MAX_LIVE_BRANCHES, MachineType};
use jiff::Timestamp;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::record::{End, in_aws_form};
use super::standing::{Change, Entry, between};
use super::token;
use super::turn::{BackOff, MAX_ATTEMPTS, Turn, time_until};

/// A history in AWS's form is a few times the size that the interpreter counts.
const MAX_STORED_BYTES: u64 = 4 * Limits::of(MachineType::Standard).bytes as u64;

/// The host's side of one guest's run of the execution.
struct Stint {
    journal: JournalEnd,
    accepted: Timestamp,
    token_prefix: String,
    /// The number of the last delivery that the guest has been given.
    delivered: u64,
    /// The guest's last step, which is stored together with its ending.
    last: Option<Arc<Entry>>,
    /// Whether a stored step has had a task's result.
    has_progressed: bool,
}

impl Turn {
    pub async fn run_standard(&self) {
        let (mut back_off, mut losses) = (BackOff::default(), 0);
        while let Err(error) = self.resume(&mut losses).await {
            if self.must_leave() {
                return;
            }
            let (workflow, cause) = (&self.live.queue.owner.name, brief(&error.to_string()));
            let retry = error.kind.retry();
            if retry != Retry::WhenThereIsRoom {
                tracing::warn!(%workflow, "an execution could not run: {cause}");
            }
            losses += u32::from(retry == Retry::MayHaveRun);
            if retry == Retry::Never || losses >= MAX_ATTEMPTS {
                return self.finish(None, End::of_host(&cause)).await;
            }
            self.unless_interrupted(back_off.pause()).await;
        }
    }

    /// Runs the execution until it is parked or has ended. `losses` is reset by any progress.
    async fn resume(&self, losses: &mut u32) -> Result<()> {
        self.check_children().await?;
        self.time_out_callbacks().await?;
        let is_due = {
            let mut editor = self.edit().await?;
            let accepted = editor.stored().await?.map(|it| it.accepted);
            let due = editor.standing().await?.zip(accepted);
            due.is_some_and(|(it, start)| it.interpreter_due(start) <= Timestamp::now())
        };
        if !is_due {
            return Ok(());
        }
        let Some(place) = self.queue_place().await else {
            return Ok(());
        };
        let record = self.edit().await?.read().await?;
        let mut record = record.context("the execution has gone")?;
        let saved = record
            .journal
            .take()
            .context("the execution has no journal")?;
        let (mut run, accepted) = (self.request(&record, place), record.accepted);
        let delivered = saved.standing.last_delivery();
        let from = Resumption {
            token_prefix: token::prefix(&record.workflow.name, &record.id),
            input: std::mem::take(&mut record.input),
            parts: saved.parts,
            last_event: saved.standing.last_event,
            redrive: saved.standing.redrive,
            deliveries: saved.standing.inbox,
            taken: saved.standing.taken,
        };
        let (journal, guest, input) = link(&from, between(accepted, Timestamp::now()))?;
        run.input = input;
        run.mode = Mode::Standard(accepted.try_into().unwrap_or(UNIX_EPOCH), guest);
        let mut stint = Stint {
            token_prefix: from.token_prefix.clone(),
            last: None,
            has_progressed: false,
            journal,
            accepted,
            delivered,
        };
        drop((record, from));
        let _writer = self.executions.records.store.expect_writer();

        // Tasks in flight get most of the time that a shutdown has, as they would otherwise repeat.
        let (cut_short, has_left) = (run.stop.clone(), CancellationToken::new());
        let (ran, followed) = tokio::join!(
            async {
                let _then = has_left.drop_guard_ref();
                self.execute(run, self.executions.limits.drain * 5 / 6)
                    .await
            },
            async {
                let followed = self.follow(&mut stint, &has_left).await;
                followed.inspect_err(|_| cut_short.cancel())
            },
        );
        *losses *= u32::from(!stint.has_progressed);
        followed?;
        match (ran?.ending, stint.last) {
            (Some(Ending::Aborted), _) if cut_short.is_cancelled() => {}
            (None, Some(last)) => self.store(&last, true).await?,
            (Some(ending), Some(last)) => self.finish(Some(&last), ending.into()).await,
            (_, None) => return Err(misbehaved("left without a last step")),
        }
        Ok(())
    }

    /// Stores the guest's steps, and passes it the news for its callbacks, until it `has_left`.
    async fn follow(&self, stint: &mut Stint, has_left: &CancellationToken) -> Result<()> {
        let (mut changes, mut is_pausing) = (self.live.changed.subscribe(), false);
        while !self.stop.is_cancelled() {
            changes.mark_unchanged();
            let deadline = self.pass_on_news(stint).await?;
            tokio::select! {
                biased;
                Some(step) = stint.journal.steps.recv() => self.take_step(stint, step).await?,
                () = has_left.cancelled() => break,
                () = self.executions.stopping.cancelled(), if !is_pausing => {
                    is_pausing = true;
                    stint.journal.pause();
                }
                _ = changes.changed() => {}
                () = sleep(time_until(deadline)), if deadline.is_some() => {
                    self.persist(|| self.time_out_callbacks()).await?;
                }
            }
        }
        Ok(())
    }

    /// Returns when the first callback times out.
    async fn pass_on_news(&self, stint: &mut Stint) -> Result<Option<Timestamp>> {
        let mut editor = self.edit().await?;
        let Some(standing) = editor.standing().await? else {
            return Ok(None);
        };
        let new = standing
            .inbox
            .iter()
            .filter(|it| it.number > stint.delivered);
        new.for_each(|it| stint.journal.deliver(it));
        stint.delivered = standing.last_delivery();
        Ok(standing.first_deadline())
    }

    async fn take_step(&self, stint: &mut Stint, reported: ReportedStep) -> Result<()> {
        let ReportedStep {
            mut step,
            events,
            is_last,
        } = reported;
        let is_own = |token: &str| token::has_prefix(token, &stint.token_prefix);
        let (open, bytes) = {
            let mut editor = self.edit().await?;
            let open = editor.standing().await?.map_or(0, |it| it.callbacks.len());
            (open, editor.stored().await?.map_or(0, |it| it.bytes()))
        };
        ensure!(
            stint.last.is_none()
                && step.opened.iter().all(|it| is_own(&it.token))
                && open + step.opened.len() <= 2 * MAX_LIVE_BRANCHES
                && bytes <= MAX_STORED_BYTES,
            misbehaved("sent a step past its limits")
        );
        if !is_last {
            // If this stays the latest step, the guest was lost, and the next turn is due at once.
            step.wake = Duration::ZERO;
        }
        let has_result = step.has_result;
        let refusals = self
            .persist(|| self.refuse_missing_activities(&step.opened))
            .await?;
        let entry = Arc::new(Entry::now(Change::Step {
            last_event: events.last().map(|it| it.id().min(u32::MAX.into())),
            events: in_aws_form(&events, stint.accepted),
            refusals,
            step,
        }));
        if is_last {
            stint.last = Some(entry);
        } else {
            self.store(&entry, false).await?;
            stint.has_progressed |= has_result;
            stint.journal.confirm();
        }
        Ok(())
    }

    async fn store(&self, entry: &Arc<Entry>, is_parking: bool) -> Result<()> {
        let append = async || self.edit().await?.append(entry, is_parking).await;
        self.persist(append).await
    }
}

fn misbehaved(what: &str) -> Error {
    Error::new(ErrorKind::Lost, format!("the guest {what}"))
}
