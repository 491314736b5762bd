//! The function's checkpoint, in the terms of the protocol.

use std::net::SocketAddr;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Instant;

use fcfaas_protocol::{FunctionSpec, RewindReport, RewindSteps, Runtime};
use fcfaas_rewind::{Error, Method, Options, Rewinder, Tracker};

use crate::credentials;
use crate::runtime_api::RuntimeApi;
use crate::sandbox::{Sandbox, WRITABLE_FOLDERS};

/// Setting this variable to 1 in a function's environment has every rewind checked in full.
const VERIFY_VARIABLE: &str = "FCFAAS_VERIFY_REWIND";

pub(crate) struct Isolation {
    rewinder: Rewinder,
    tracker: Tracker,
    verify: bool,
}

impl Isolation {
    /// Takes the checkpoint of a function that waits for its next event, or to be restored.
    pub fn checkpoint(
        sandbox: &Sandbox,
        api: &mut RuntimeApi,
        tracker: Tracker,
        spec: &FunctionSpec,
    ) -> Result<Self, Error> {
        let refusal = |cause: &str| Error::Irreversible(cause.to_owned());
        if !sandbox.is_alone() {
            return Err(refusal("init left a child process running"));
        }
        let links = api.checkpoint(spec.launcher() != Runtime::Provided);
        let links = links.ok_or_else(|| refusal("init left a Runtime API call unfinished"))?;
        let scratch = WRITABLE_FOLDERS.map(Path::new);
        let options = Options {
            tracker,
            method: if spec.is_groundhog_baseline {
                Method::Groundhog
            } else {
                Method::Selective
            },
            scratch: &scratch,
            links: &links,
        };
        let rewinder = Rewinder::checkpoint(sandbox.pid(), &options)?;
        reconnect(&rewinder, api)?;
        Ok(Self {
            rewinder,
            tracker,
            verify: spec.env.get(VERIFY_VARIABLE).is_some_and(|it| it == "1"),
        })
    }

    /// The other ends of the connections that the checkpoint cut.
    pub fn cut_peers(&self) -> impl Iterator<Item = SocketAddr> {
        self.rewinder.cut_connections().iter().map(|it| it.peer)
    }

    pub fn rewind(
        &mut self,
        api: &mut RuntimeApi,
        credentials: &mut credentials::Endpoint,
    ) -> Result<RewindReport, Error> {
        let started = Instant::now();
        let report = self.rewinder.rewind()?;
        if !api.rewind() {
            return Err(lost_connection());
        }
        reconnect(&self.rewinder, api)?;
        credentials.hang_up();
        let duration = started.elapsed();
        if self.verify {
            self.rewinder.verify()?;
        }
        Ok(RewindReport {
            duration,
            steps: RewindSteps {
                stopping: report.stopping,
                finding: report.finding,
                writing: report.writing,
            },
            pages: report.pages as u64,
            discarded_pages: report.discarded_pages as u64,
            tracker: reported(self.tracker),
        })
    }

    /// Applies a step that lets the function run, stops it or answers its stops.
    /// Returns how the function ended, if that is what the step found.
    pub fn control(
        &mut self,
        step: fn(&mut Rewinder) -> Result<(), Error>,
    ) -> Result<Option<ExitStatus>, Error> {
        match step(&mut self.rewinder) {
            Err(Error::Ended(status)) => Ok(Some(status)),
            outcome => outcome.map(|()| None),
        }
    }
}

fn reconnect(rewinder: &Rewinder, api: &mut RuntimeApi) -> Result<(), Error> {
    api.reconnect(|port| rewinder.reconnect(port).map_err(std::io::Error::other))
        .map_err(|_| lost_connection())
}

fn lost_connection() -> Error {
    Error::Irreversible("the runtime's connection to the Runtime API broke".to_owned())
}

pub(crate) fn reported(tracker: Tracker) -> fcfaas_protocol::Tracker {
    match tracker {
        Tracker::SoftDirty => fcfaas_protocol::Tracker::SoftDirty,
        Tracker::UffdWp => fcfaas_protocol::Tracker::UffdWp,
        Tracker::Compare => fcfaas_protocol::Tracker::Compare,
    }
}
