//! Tasks that end by news from outside: a task token, an activity or a child execution.

use super::restoring::data_of;
use super::runner::{Activity, Calling, Runner};
use super::step::{Run, Turn};
use crate::durable::{Callback, News, Source};
use crate::failure::{Failure, Fault};
use crate::history::Kind;
use crate::model::Task;
use crate::task_kind::{Pattern, TaskKind};
use crate::value::Value;

impl Run<'_> {
    /// A token for the next attempt at `task`, if it ends by a callback.
    pub fn new_token(&mut self, task: &Task) -> Option<String> {
        task.kind.has_callback().then(|| {
            let mut secret = [0; 24];
            self.env.get_mut().fill_random(&mut secret);
            let prefix = self.saver.as_ref().map_or("", |it| &it.token_prefix);
            format!("{prefix}{}", hex::encode(secret))
        })
    }

    /// Tells the journal of the attempt's callback, if it has one.
    pub fn open_callback(&mut self, runner: &Runner, calling: &Calling) -> Result<(), Fault> {
        let (Some(token), task) = (&calling.attempt.token, self.task(runner)?) else {
            return Ok(());
        };
        let callback = Callback {
            source: match task.kind {
                TaskKind::Activity => Source::Activity {
                    name: task.resource.rsplit(':').next().unwrap_or_default().into(),
                    input: calling.arguments.to_text()?,
                },
                TaskKind::Integration(_, Pattern::Sync | Pattern::SyncJson) => Source::Child,
                _ => Source::Token,
            },
            token: token.clone(),
            state: self.state(runner).name.clone(),
            timeout: calling.attempt.timeout,
            heartbeat: calling.attempt.heartbeat,
        };
        let cause = "Only a Standard execution can wait for a callback.";
        let saver = self.saver.as_mut().ok_or_else(|| Fault::runtime(cause))?;
        saver.step.opened.push(callback);
        self.scheduler.callbacks.insert(token.clone(), runner.id);
        Ok(())
    }

    pub fn close_callback(&mut self, calling: &Calling) {
        if let Some(token) = &calling.attempt.token {
            self.scheduler.callbacks.remove(token);
            self.save(|saver| saver.step.closed.push(token.clone()));
        }
    }

    /// Takes the result of the call that handed the task on.
    pub fn await_callback(
        &mut self,
        runner: &mut Runner,
        mut calling: Box<Calling>,
        result: Result<Value, Failure>,
    ) -> Turn {
        let of_kind = self.task(runner)?.kind;
        if let Ok(response) = &result {
            self.record(runner, |recorder| Kind::TaskSubmitted {
                output: recorder.data(response),
                of_kind,
            });
        }
        // Its sender has been told that the task has this result, so that holds even if the call failed.
        if let Some(news) = calling.attempt.early_news.take() {
            return self.take_news(runner, calling, news);
        }
        if result.is_err() {
            self.close_callback(&calling);
            return self.finish_task(runner, result);
        }
        calling.attempt.is_submitted = true;
        Ok(self.sleep(runner, None, Activity::Calling(calling)))
    }

    pub fn take_news(
        &mut self,
        runner: &mut Runner,
        mut calling: Box<Calling>,
        news: News,
    ) -> Turn {
        let result = match news {
            News::TimedOut => return self.time_out(runner, &calling, false),
            News::MissedHeartbeat => return self.time_out(runner, &calling, true),
            News::Started(worker) => {
                let of_kind = self.task(runner)?.kind;
                self.record(runner, |_| Kind::TaskStarted { of_kind, worker });
                return Ok(self.sleep(runner, None, Activity::Calling(calling)));
            }
            // A function may answer for its own task, and must still run to its end.
            news if calling.call.is_some() => {
                calling.attempt.early_news = Some(news);
                return Ok(self.sleep(runner, None, Activity::Calling(calling)));
            }
            News::Succeeded(json) => data_of(&json).map_err(|fault| self.locate(runner, &fault)),
            News::Failed(Failure { error, cause }) => {
                Err(Failure::new(error.as_deref(), cause.as_deref()))
            }
        };
        self.save(|saver| saver.step.has_result = true);
        self.close_callback(&calling);
        self.finish_task(runner, result)
    }
}
