//! Moves functions from their sandboxes into thread lanes.

use std::time::Instant;

use fcfaas_protocol::workflow::RunsIn;

use super::SandboxManager;
use crate::channel::Channel;
use crate::error::Result;
use crate::waiter::Waiter;
use crate::workflow::lanes::{self, Guest, Lanes};
use crate::workflow::spawner::SandboxConfig;

impl SandboxManager {
    /// Starts the thread lanes, if there are any. Returns a warning for each function that keeps
    /// its sandbox after all.
    pub(super) fn start_lanes(&mut self, waiter: &mut Waiter) -> Result<Vec<String>> {
        let (mut members, mut refused) = lanes::choose(&self.functions, &self.layout);
        for &index in &members {
            let function = &mut self.functions[index];
            if function.member.runs_in == RunsIn::Thread {
                (function.sandboxes.iter_mut()).for_each(|it| drop(it.shut_down()));
            }
        }
        self.wait_while(waiter, Self::is_active)?;
        while let Some(config) =
            (members.first()).and_then(|&it| self.config_among(it, lanes::SANDBOX..=lanes::SANDBOX))
        {
            let config = self.register(SandboxConfig {
                is_first: true,
                ..config
            });
            let lanes = self
                .lanes
                .insert(Lanes::new(members.clone(), &self.functions, config)?);
            lanes.start(&self.functions, &self.spawner)?;
            self.wait_while(waiter, Self::is_active)?;
            let failed = self.lanes.as_ref().map(Lanes::refusals).unwrap_or_default();
            if failed.is_empty() {
                break;
            }
            let started = self
                .lanes
                .iter_mut()
                .flat_map(|it| &mut it.process.sandboxes);
            started.for_each(|it| drop(it.shut_down()));
            self.wait_while(waiter, Self::is_active)?;
            self.lanes = None;
            members.retain(|member| failed.iter().all(|it| it.0 != *member));
            refused.extend(failed);
        }
        let mut warnings = Vec::new();
        for (index, why) in refused {
            let function = &mut self.functions[index];
            function.member.runs_in = RunsIn::Sandboxes;
            warnings.push(format!(
                "{} keeps its sandbox, as {why}",
                function.member.spec.name
            ));
            if function.sandboxes.is_empty() {
                self.grow(index)?;
                self.wait_while(waiter, Self::is_active)?;
            }
        }
        Ok(warnings)
    }

    /// Calls `act` if there are thread lanes.
    pub(super) fn act_on_lanes<T: Default>(
        &mut self,
        channel: &mut Channel,
        act: impl FnOnce(&mut Lanes, &mut Guest<'_>) -> Result<T>,
    ) -> Result<T> {
        let mut guest = Guest {
            functions: &self.functions,
            spawner: &self.spawner,
            results: &mut self.results,
            channel,
        };
        (self.lanes.as_mut()).map_or_else(|| Ok(T::default()), |it| act(it, &mut guest))
    }

    pub fn advance_lanes(
        &mut self,
        trace_id: &str,
        channel: &mut Channel,
    ) -> Result<Option<Instant>> {
        self.act_on_lanes(channel, |lanes, guest| lanes.advance(trace_id, guest))
    }
}
