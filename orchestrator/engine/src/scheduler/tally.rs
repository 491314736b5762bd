//! Counts and logs how each request ended.

use fcfaas_model::Error;
use fcfaas_model::text::name_of;
use tokio::time::Instant;

use super::Pool;
use crate::answer::Answer;
use crate::meters::{Failure, micros};

impl Pool {
    pub fn tally(&self, request_id: &str, arrived: Instant, outcome: Result<&Answer, &Error>) {
        let failure = Failure::of(outcome);
        // Logged here, as no client sees the error of an event, a stream or an abandoned request.
        if let (Some(Failure::Host), Err(error)) = (failure, outcome) {
            let function = self.deployment.workload.name();
            tracing::warn!(request_id, %function, "lost: {error}");
        }
        self.record(request_id, arrived, outcome.ok(), failure);
    }

    pub fn tally_throttled(&self, request_id: &str) {
        self.record(request_id, Instant::now(), None, Some(Failure::Throttled));
    }

    fn record(
        &self,
        request_id: &str,
        arrived: Instant,
        answer: Option<&Answer>,
        failure: Option<Failure>,
    ) {
        let (took, origin) = (arrived.elapsed(), answer.map(|it| &it.origin));
        {
            let mut meters = self.deployment.meters.lock();
            origin.inspect(|it| meters.count_answer(it.start.kind(), took));
            failure.inspect(|it| meters.count_failure(*it));
        }
        if let Some(origin) = origin {
            let mut by_start = self.shared.latency_us.lock();
            by_start
                .entry(origin.start.kind())
                .or_default()
                .observe(micros(took));
        }
        if self.shared.logs_requests {
            tracing::info!(
                request_id,
                function = %self.deployment.workload.name(),
                version = %self.deployment.workload.version(),
                instance = origin.map(|it| it.instance.as_str()),
                start = origin.map(|it| tracing::field::display(it.start.kind())),
                latency_us = micros(took),
                duration_us = answer.map(|it| micros(it.duration)),
                failure = failure.as_ref().map(name_of),
                "request"
            );
        }
    }
}
