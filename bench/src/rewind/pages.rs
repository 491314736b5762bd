//! A rewind of 1,000 pages, against the bare system call that writes them.

use std::time::Instant;

use anyhow::{Result, ensure};
use fcfaas_rewind::Tracker;
use serde::Serialize;

use super::Testbed;
use super::subject::Subject;
use crate::stats::micros;
use crate::threads::on_own_thread;

const DIRTY_PAGES: usize = 1000;
const UNTOUCHED_MIB: usize = 100;

/// Microseconds, in each round.
#[derive(Debug, Default, Serialize)]
pub(super) struct Pages {
    pub tracker: String,
    pub bare_write: Vec<f64>,
    pub rewind: Vec<f64>,
    /// The rewind's time with ten times as much memory mapped but never touched.
    pub sparse_rewind: Vec<f64>,
}

pub(super) fn measure(testbed: &Testbed) -> Result<Pages> {
    eprintln!("  rewinding {DIRTY_PAGES} pages");
    let tracker = Tracker::best();
    let mut pages = Pages {
        tracker: tracker.to_string(),
        ..Pages::default()
    };
    // A rewinder reaps every child of its thread, so each subject needs its own thread.
    let turn = |untouched_mib| {
        let requests = testbed.count([128, 128, 32]);
        on_own_thread(|| take_turn(tracker, untouched_mib, requests))
    };
    for _ in 0..testbed.count([15, 3, 3]) {
        let (bare_write, rewind) = turn(UNTOUCHED_MIB)?;
        pages.bare_write.push(bare_write);
        pages.rewind.push(rewind);
        pages.sparse_rewind.push(turn(10 * UNTOUCHED_MIB)?.1);
    }
    Ok(pages)
}

/// The mean microseconds of a bare write and of a rewind. Each follows a request, so
/// both find the caches in the same state.
fn take_turn(tracker: Tracker, untouched_mib: usize, requests: u32) -> Result<(f64, f64)> {
    let mut subject = Subject::start(tracker, DIRTY_PAGES, untouched_mib)?;
    let (mut bare_write, mut rewind) = (0.0, 0.0);
    // The first rewind also reads the pages from the checkpoint.
    subject.request()?;
    subject.rewinder.rewind()?;
    for _ in 0..requests {
        subject.request()?;
        bare_write += micros(subject.time_bare_write()?);
        subject.request()?;
        let started = Instant::now();
        let report = subject.rewinder.rewind()?;
        rewind += micros(started.elapsed());
        let pages = report.pages;
        ensure!(pages >= DIRTY_PAGES, "a rewind wrote only {pages} pages");
    }
    subject.rewinder.verify()?;
    let requests = f64::from(requests);
    Ok((bare_write / requests, rewind / requests))
}
