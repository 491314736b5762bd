//! One function on a daemon, which is put into the state that each mode starts from.

use std::rc::Rc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;

use super::Mode;
use super::phases::Sample;
use crate::client::{Reply, Start};
use crate::load::open_loop;
use crate::package;
use crate::program::Program;
use crate::rig::{Rig, wait_until};

const CROWD: &str = "crowd";
/// The most bursts that are sent to make the daemon's policy fill a pool or keep instances.
const MAX_BURSTS: u32 = 8;
/// The daemon's policy looks at a pool at least this often.
const POLICY_PERIOD: Duration = Duration::from_millis(1200);

pub(crate) struct Subject<'a> {
    pub rig: Rc<Rig>,
    pub program: &'a Program,
    pub name: String,
}

impl<'a> Subject<'a> {
    pub fn deploy(rig: Rc<Rig>, program: &'a Program, name: &str, flags: &[&str]) -> Result<Self> {
        program.deploy(&rig, name, flags)?;
        Ok(Self {
            name: name.to_owned(),
            rig,
            program,
        })
    }

    /// Times one start. It leaves the daemon idle, so as not to disturb the next sample.
    pub fn sample(&self, mode: Mode) -> Result<Sample> {
        self.prepare(mode, 1)?;
        let call = || self.program.call_timed(&self.rig.client, &self.name);
        let (millis, reply) = self.rig.time(call)?;
        ensure!(
            is_of(mode, &reply),
            "the start was {:?}, and pooled: {}",
            reply.start,
            reply.is_pooled
        );
        self.rig.settle();
        Ok(Sample::over_http(millis, reply.phases))
    }

    /// Sends `count` requests at once, and returns the milliseconds of each, and whether it started
    /// as `mode`. A late request may instead take the instance of one that has finished.
    pub fn burst(&self, mode: Mode, count: usize) -> Result<Vec<(f64, bool)>> {
        self.prepare(mode, count)?;
        self.rig.settle();
        let replies = self.send_burst(count)?.into_iter();
        self.rig.settle();
        Ok(replies.map(|it| (it.0, is_of(mode, &it.1))).collect())
    }

    /// Deploys another function that keeps `count` VMs running.
    pub fn start_crowd(&self, count: u32) -> Result<()> {
        let zip = package::python("handler = print")?;
        let settings = json!({"min_warm": count});
        self.rig.client.deploy(CROWD, &zip, &settings)?;
        let ready = || {
            let instances = self.rig.instances_of(CROWD)?;
            anyhow::Ok(instances.iter().filter(|it| it.activity == "ready").count())
        };
        (1..=count as usize)
            .try_for_each(|so_far| wait_until("the crowd has grown", || Ok(ready()? >= so_far)))
    }

    /// Leaves `count` instances running, each of which has served a request.
    pub fn run_instances(&self, count: usize) -> Result<()> {
        if self.count("warm")? != count || self.count("deduplicated")? > 0 {
            self.end_instances()?;
        }
        for _ in 0..MAX_BURSTS {
            if self.count("warm")? < count {
                self.send_burst(count)?;
            }
        }
        Ok(())
    }

    pub fn end_instances(&self) -> Result<()> {
        wait_until("the instances have ended", || {
            self.rig.client.end_instances(&self.name)?;
            let instances = self.rig.instances_of(&self.name)?;
            Ok(instances.iter().all(|it| it.state == "pooled"))
        })
    }

    fn send_burst(&self, count: usize) -> Result<Vec<(f64, Reply<()>)>> {
        let (program, name) = (self.program, &self.name);
        let (clients, arrivals) = (self.rig.clients(count)?, vec![Duration::ZERO; count]);
        open_loop(&clients, &arrivals, |it| program.call(it, name))
    }

    fn prepare(&self, mode: Mode, count: usize) -> Result<()> {
        if mode != Mode::Boot && self.rig.host.has_vms() {
            wait_until("the function's memory file is merged", || self.is_merged())?;
        }
        match mode {
            Mode::Boot | Mode::Clone | Mode::NoSpare | Mode::Plain => self.end_instances(),
            Mode::Pooled => self.fill_pool(count),
            Mode::Warm => self.run_instances(count),
            Mode::InstanceWake => {
                self.run_instances(count)?;
                self.rig.client.dedup_instances(&self.name)
            }
            Mode::FunctionWake => {
                self.end_instances()?;
                self.rig.client.dedup(&self.name)
            }
        }
    }

    /// Whether the merged file exists. Only then does the function hold more than its diff.
    fn is_merged(&self) -> Result<bool> {
        let function = self.rig.client.function(&self.name)?;
        Ok(function.stored_bytes > function.snapshot_bytes)
    }

    fn count(&self, state: &str) -> Result<usize> {
        let instances = self.rig.instances_of(&self.name)?;
        Ok(instances.iter().filter(|it| it.state == state).count())
    }

    fn fill_pool(&self, count: usize) -> Result<()> {
        for _ in 0..MAX_BURSTS {
            self.end_instances()?;
            let (mut pooled, mut grew) = (0, Instant::now());
            while pooled < count && grew.elapsed() < POLICY_PERIOD {
                self.rig.settle();
                let now = self.count("pooled")?;
                if std::mem::replace(&mut pooled, now) < now {
                    grew = Instant::now();
                }
            }
            if pooled >= count {
                return Ok(());
            }
            self.send_burst(count)?;
        }
        self.end_instances()?;
        self.rig.settle();
        ensure!(self.count("pooled")? > 0, "the daemon pooled no VM");
        Ok(())
    }
}

fn is_of(mode: Mode, reply: &Reply<()>) -> bool {
    let start = match mode {
        Mode::Boot => Start::Boot,
        Mode::Plain | Mode::NoSpare | Mode::Pooled | Mode::Clone => Start::Clone,
        Mode::Warm => Start::Warm,
        Mode::InstanceWake | Mode::FunctionWake => Start::Wake,
    };
    reply.start == start && reply.is_pooled == (mode == Mode::Pooled)
}
