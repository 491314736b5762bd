//! The messages exchanged with a guest during one execution.

use std::collections::HashMap;
use std::pin::pin;

use fcfaas_model::{Context, Result, bail, ensure};
use fcfaas_protocol::workflow::{Ending, MAX_CALLS, Order, Report};
use fcfaas_protocol::{GuestMessage, HostMessage, MAX_TASK_BYTES, Response};
use fcfaas_workflow::{MAX_EXPRESS_DURATION, MAX_STANDARD_DURATION, MachineType};
use futures_util::future::OptionFuture;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::{Guest, out_of_turn};
use crate::answer::Origin;
use crate::request::Request;
use crate::workflow::Execution;

impl Guest {
    /// Runs an execution, and records its ending in `execution`. [`Self::settle`] must follow.
    pub async fn execute(
        &mut self,
        request: &Request,
        execution: &Execution,
        origin: &Origin,
    ) -> Result<(Response, Vec<u8>)> {
        self.update_network(request.depth)?;
        self.sandbox_logs
            .open(&execution.workflow, &origin.instance);
        self.log.start_request(&request.id, origin.version);
        self.channel.expect_at_most(MAX_TASK_BYTES);
        if let Some(definition) = execution.other_definition() {
            self.channel.queue_with(&Order::Define.into(), definition)?;
        }
        let order = Order::Execute(Box::new(execution.begin(self.patience() / 4)));
        self.channel
            .queue_with(&order.into(), request.event.clone())?;

        (self.is_unacknowledged, self.output_bytes_left) = (true, None);

        let began = Instant::now();
        let (ending, output) = match self.follow(execution).await {
            Ok(ended) => ended,
            Err(error) => {
                let error = error.context("cannot run the execution");
                return Err(self.explain(error).await);
            }
        };
        let response = Response {
            request_id: request.id.clone(),
            failed: !matches!(ending, Ending::Succeeded | Ending::Parked),
            duration: began.elapsed(),
            max_memory_mib: 0,
            imported: None,
        };
        execution.end(ending);
        self.log.note(&format!("END RequestId: {}", request.id));
        Ok((response, output))
    }

    async fn follow(&mut self, execution: &Execution) -> Result<(Ending, Vec<u8>)> {
        let (patience, grace) = (self.patience(), self.grace());
        let clock = self.clock.clone();
        let journal = execution.journal();
        let (of_type, longest) = match journal {
            Some(_) => (MachineType::Standard, MAX_STANDARD_DURATION),
            None => (MachineType::Express, MAX_EXPRESS_DURATION),
        };
        let mut overdue = pin!(clock.sleep(longest + grace));
        let mut stopped = pin!(execution.stop.cancelled());
        let (mut calls, mut by_number) = (JoinSet::new(), HashMap::new());
        let mut is_stopping = false;
        loop {
            // Orders wait until the guest has begun, as another guest may have to take its place.
            let takes_orders = !self.is_unacknowledged && self.channel.unsent_frames() < MAX_CALLS;
            let order =
                OptionFuture::from(journal.filter(|_| takes_orders).map(|it| it.next_order()));
            let frame = tokio::select! {
                biased;
                () = &mut overdue => bail!("the guest did not end it in time"),
                () = &mut stopped, if !is_stopping => {
                    (is_stopping, self.is_unacknowledged) = (true, false);
                    overdue.set(clock.sleep(grace));
                    self.channel.queue(&HostMessage::Cancel)?;
                    continue;
                }
                Some(Some((order, payload))) = order => {
                    self.channel.queue_with(&order.into(), payload)?;
                    continue;
                }
                Some(joined) = calls.join_next() => {
                    if let Ok((number, (outcome, payload))) = joined
                        && by_number.remove(&number).is_some()
                    {
                        self.channel.queue_with(&Order::Answer(number, outcome).into(), payload)?;
                    }
                    continue;
                }
                frame = clock.within(patience, self.next()) => {
                    frame.with_context(|| format!("the guest did not answer in {patience:?}"))??
                }
            };
            match frame.message {
                GuestMessage::Welcome | GuestMessage::Workflow(Report::Alive) => {}
                GuestMessage::Workflow(Report::History) => {
                    execution.history.add(&frame.payload, of_type)?
                }
                GuestMessage::Workflow(Report::Step { is_last }) => {
                    let journal = journal.context("the guest sent a step of no journal")?;
                    journal.report(&frame.payload, execution.history.take_events(), is_last)?;
                }
                GuestMessage::Workflow(Report::Call(call)) => {
                    let (number, answer) = (
                        call.number,
                        execution.call(call, frame.payload.into(), &clock.lineage),
                    );
                    let task = calls.spawn(async move { (number, answer.await) });
                    let is_new = by_number.insert(number, task).is_none();
                    // Unread answers count too, except the `MAX_CALLS` that may be abandoned.
                    let unread = self.channel.unsent_frames().saturating_sub(MAX_CALLS);
                    ensure!(
                        is_new && by_number.len() + unread <= MAX_CALLS,
                        "the guest made too many calls"
                    );
                }
                GuestMessage::Workflow(Report::Abandon(number)) => {
                    by_number.remove(&number).inspect(|task| task.abort());
                }
                GuestMessage::Workflow(Report::Finished(ending)) => {
                    return Ok((ending, frame.payload));
                }
                other => return Err(out_of_turn(other)),
            }
        }
    }
}
