//! Many different functions on one daemon, each left idle.

use std::ops::Range;

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::accounts::{Accounts, Usage};
use crate::client::Start;
use crate::generated::Generated;
use crate::rig::{Rig, Setup};
use crate::threads::map_on_threads;

const AT_A_TIME: usize = 2;

/// The host's resource use when all the functions are idle.
#[derive(Debug, Serialize)]
pub(super) struct Reading {
    pub functions: u32,
    pub idle_instances: usize,
    pub usage: Usage,
    /// The size of the functions' diffs against their base, by the daemon's own counters.
    pub snapshot_bytes: u64,
    /// The size of the patches of functions and instances, by the daemon's own counters.
    pub stored_bytes: u64,
}

pub(super) struct Fleet {
    pub rig: Rig,
    accounts: Accounts,
    pub size: u32,
}

impl Fleet {
    pub fn start(setup: &Setup) -> Result<Self> {
        let mut accounts = Accounts::open()?;
        let rig = Rig::with_vms(setup, "")?;
        let first = deploy_and_call(&rig, 0)?;
        accounts.note_drives(&rig.daemon)?;
        rig.client.dedup(&first.name)?;
        Ok(Self {
            rig,
            accounts,
            size: 1,
        })
    }

    pub fn grow_to(&mut self, size: u32) -> Result<()> {
        let rig = &self.rig;
        for_each(self.size..size, |number| {
            rig.client.dedup(&deploy_and_call(rig, number)?.name)
        })?;
        self.size = size;
        Ok(())
    }

    /// Wakes each function, checks its answer and leaves it idle again.
    pub fn call_each(&self) -> Result<()> {
        for_each(0..self.size, |number| {
            let program = Generated::new(number);
            self.rig.call(&program.call(1), Start::Wake)?;
            self.rig.client.dedup(&program.name)
        })
    }

    pub fn reading(&self) -> Result<Reading> {
        self.rig.settle();
        let usage = self.accounts.read(&self.rig.daemon)?;
        let (functions, instances) = (self.rig.client.functions()?, self.rig.client.instances()?);
        let awake = instances.iter().find(|it| it.state != "deduplicated");
        ensure!(awake.is_none(), "an instance is not idle: {awake:?}");
        let stored = functions.iter().map(|it| it.stored_bytes);
        let stored = stored.chain(instances.iter().map(|it| it.stored_bytes));
        Ok(Reading {
            functions: self.size,
            idle_instances: instances.len(),
            snapshot_bytes: functions.iter().map(|it| it.snapshot_bytes).sum(),
            stored_bytes: stored.sum(),
            usage,
        })
    }
}

fn deploy_and_call(rig: &Rig, number: u32) -> Result<Generated> {
    let program = Generated::new(number);
    rig.deploy(&program.name, &program.zip()?, "rewind")?;
    rig.call(&program.call(0), Start::Clone)?;
    Ok(program)
}

fn for_each(numbers: Range<u32>, work: impl Fn(u32) -> Result<()> + Sync) -> Result<()> {
    map_on_threads(AT_A_TIME, &Vec::from_iter(numbers), |&it| work(it)).map(drop)
}
