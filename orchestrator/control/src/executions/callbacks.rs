//! Task tokens and activities: takes news from outside for an execution, and keeps its callbacks' time.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use fcfaas_model::catalog::Name;
use fcfaas_model::error::Throttled;
use fcfaas_model::principal::Principal;
use fcfaas_model::{Result, ensure};
use fcfaas_store::Table;
use fcfaas_workflow::durable::{Callback, News, Source};
use fcfaas_workflow::{Failure, MAX_SAVED_BYTES};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep, timeout_at};

use super::queue::{Live, WorkflowId};
use super::record::ExecutionId;
use super::standing::{Change, Entry, OpenCallback};
use super::storage::Stored;
use super::turn::Turn;
use super::{Executions, token};
use crate::peers::{Answerers, Question, RETRY_PAUSE};

/// How often a waiting worker's host asks the other hosts for a task.
const POLL_PERIOD: Duration = Duration::from_secs(1);
/// How long a large execution stays in memory after a message, as its other workers send theirs.
const LINGER: Duration = Duration::from_secs(60);
/// The size of the results that may wait for one execution's interpreter.
const MAX_INBOX_BYTES: usize = MAX_SAVED_BYTES / 4;

/// What the holder of a task token has to say.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub enum Message {
    Heartbeat,
    News(News),
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Receipt {
    /// It is stored. A worker that has taken a task gets the task's input.
    Stored(Option<String>),
    /// The token's task has ended, or there never was one.
    TooLate,
    /// It is no token, or none of the caller's tenant.
    Invalid,
}

pub struct ActivityTask {
    pub token: String,
    pub input: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct Tell(WorkflowId, ExecutionId, String, Message);

#[derive(Clone, Serialize, Deserialize)]
struct ShowTask(Name);

impl Question for Tell {
    const TOPIC: &str = "tell execution";
    type Answerer = Executions;
    type Answer = Option<Receipt>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        let Some(live) = executions.find(&self.0, &self.1) else {
            return Ok(None);
        };
        let told = async move { executions.tell_own(&live, self.2, self.3).await };
        tokio::spawn(told).await?.map(Some)
    }
}

impl Question for ShowTask {
    const TOPIC: &str = "show activity task";
    type Answerer = Executions;
    type Answer = Option<String>;

    async fn answer(self, executions: Arc<Executions>) -> Result<Self::Answer> {
        Ok(executions.offers.show(&self.0))
    }
}

impl Executions {
    pub(super) fn answer_callbacks_with(self: &Arc<Self>, answerers: &mut Answerers) {
        answerers.add::<Tell>(self);
        answerers.add::<ShowTask>(self);
    }

    /// Passes a message to the task that has `token`, on whichever host holds it.
    pub async fn tell(
        self: &Arc<Self>,
        from: &Principal,
        token: &str,
        message: Message,
    ) -> Result<Receipt> {
        let address = token::address(token).filter(|(name, _)| from.sees(&name.tenant));
        let Some((name, id)) = address.filter(|_| token.len() <= token::MAX_TOKEN_BYTES) else {
            return Ok(Receipt::Invalid);
        };
        let Ok(entry) = self
            .cluster
            .find_anywhere(|| self.registry.workflow(&name))
            .await
        else {
            return Ok(Receipt::TooLate);
        };
        let tell = Tell((&entry.record).into(), id, token.to_owned(), message);
        Ok(self.ask_holder(tell).await?.unwrap_or(Receipt::TooLate))
    }

    /// Not to be cancelled.
    pub(super) async fn tell_own(
        self: &Arc<Self>,
        live: &Live,
        token: String,
        message: Message,
    ) -> Result<Receipt> {
        let (arrived, mut editor) = (Timestamp::now(), self.edit(live).await?);
        if editor.stored().await?.is_some_and(Stored::is_slow_to_read) {
            live.linger(LINGER);
        }
        let is_in_time = |it: &&OpenCallback| {
            !it.is_answered && it.deadline().is_none_or(|(time, _)| arrived < time)
        };
        let standing = editor.standing().await?;
        let open = standing.and_then(|it| it.callbacks.get(&token));
        let Some((open, standing)) = open.filter(is_in_time).zip(standing) else {
            return Ok(Receipt::TooLate);
        };
        let input = open.offer().map(|(_, input)| input.to_owned());
        let change = match message {
            Message::Heartbeat if open.callback.heartbeat.is_none() => {
                return Ok(Receipt::Stored(None));
            }
            Message::Heartbeat => Change::Heartbeat(token),
            Message::News(News::Started(_)) if input.is_none() => return Ok(Receipt::TooLate),
            Message::News(news) => {
                let waiting = standing.inbox.iter().map(|it| it.news.size());
                ensure!(
                    !matches!(news, News::Succeeded(_))
                        || waiting.sum::<usize>() <= MAX_INBOX_BYTES,
                    Throttled::TooManyResults
                );
                Change::News(vec![(token, news)])
            }
        };
        editor.append(&Entry::now(change).into(), false).await?;
        Ok(Receipt::Stored(input))
    }

    /// Waits up to `patience` for one of an activity's tasks, and gives it to `worker` alone.
    pub async fn take_task(
        self: &Arc<Self>,
        activity: &Name,
        worker: Option<String>,
        patience: Duration,
    ) -> Result<Option<ActivityTask>> {
        let (additions, deadline) = (self.offers.additions(activity), Instant::now() + patience);
        let owner = Principal::Tenant(activity.tenant.clone());
        while Instant::now() < deadline && !self.stopping.is_cancelled() {
            let shown = self.ask_holder(ShowTask(activity.clone()));
            let Some(token) = shown.await? else {
                let next_poll = self
                    .peers
                    .has_bucket()
                    .then(|| Instant::now() + POLL_PERIOD);
                let added = timeout_at(next_poll.unwrap_or(deadline), additions.notified());
                self.stopping.run_until_cancelled(added).await;
                continue;
            };
            let claim = Message::News(News::Started(worker.clone()));
            match self.tell(&owner, &token, claim).await? {
                Receipt::Stored(Some(input)) => return Ok(Some(ActivityTask { token, input })),
                // Another worker was quicker.
                _ => sleep(RETRY_PAUSE.mul_f64(fastrand::f64())).await,
            }
        }
        Ok(None)
    }
}

impl Turn {
    /// Delivers its time-out to each callback that has passed one.
    pub async fn time_out_callbacks(&self) -> Result<()> {
        let (now, mut editor) = (Timestamp::now(), self.edit().await?);
        let callbacks = editor
            .standing()
            .await?
            .into_iter()
            .flat_map(|it| &it.callbacks);
        let late = |(token, it): (&String, &OpenCallback)| {
            it.deadline()
                .filter(|(time, _)| *time <= now)
                .map(|(_, news)| (token.clone(), news))
        };
        let news = Vec::from_iter(callbacks.filter_map(late));
        match news.is_empty() {
            true => Ok(()),
            false => {
                editor
                    .append(&Entry::now(Change::News(news)).into(), false)
                    .await
            }
        }
    }

    /// A failure for each of `opened` that waits for an activity which does not exist.
    pub async fn refuse_missing_activities(
        &self,
        opened: &[Callback],
    ) -> Result<Vec<(String, News)>> {
        let (mut known, mut refusals) = (HashMap::new(), Vec::new());
        for Callback { token, source, .. } in opened {
            let Source::Activity { name, .. } = source else {
                continue;
            };
            if !known.contains_key(name) {
                known.insert(name, self.has_activity(name).await?);
            }
            if !known[name] {
                let cause = format!("The activity {name} does not exist.");
                refusals.push((
                    token.clone(),
                    News::Failed(Failure::new(Some("States.Runtime"), Some(&cause))),
                ));
            }
        }
        Ok(refusals)
    }

    async fn has_activity(&self, short: &str) -> Result<bool> {
        // With a `+`, the name could be the key of another tenant's activity.
        if short.contains('+') {
            return Ok(false);
        }
        let name = Name::new(short, &self.live.queue.owner.name.tenant);
        let exists = || self.executions.records.has(Table::Activities, &name);
        if exists().await? {
            return Ok(true);
        }
        let is_up_to_date = self.executions.cluster.is_up_to_date().await;
        ensure!(
            is_up_to_date,
            "cannot look for the activity {short} in the bucket"
        );
        exists().await
    }
}
