//! The time of one rewind, by tracker and by the pages that the request wrote.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use fcfaas_bench::rewind::subject::Subject;
use fcfaas_rewind::Tracker;

const UNTOUCHED_MIB: usize = 100;

fn time_rewind(subject: &mut Subject) -> Duration {
    subject.request().expect("run a request");
    let started = Instant::now();
    subject.rewinder.rewind().expect("rewind");
    started.elapsed()
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    let mut group = criterion.benchmark_group("rewind");
    group.warm_up_time(Duration::from_millis(500));
    group
        .measurement_time(Duration::from_secs(2))
        .sample_size(20);
    for tracker in Tracker::ALL {
        if !(rustix::process::geteuid().is_root() && tracker.works()) {
            eprintln!("skipped: {tracker} needs root, and a kernel that has it");
            continue;
        }
        for pages in [0, 100, 1000] {
            let mut subject = Subject::start(tracker, pages, UNTOUCHED_MIB).expect("start");
            group.bench_function(BenchmarkId::new(tracker.to_string(), pages), |bencher| {
                bencher.iter_custom(|count| (0..count).map(|_| time_rewind(&mut subject)).sum());
            });
        }
    }
    group.finish();
    criterion.final_summary();
}
