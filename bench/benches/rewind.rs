//! The time of one rewind, by tracker and by what the request did.
//!
//! The process under test is this program, run again with the argument `subject`.

use std::hint::black_box;
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdin, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion};
use fcfaas_rewind::{Method, Options, Rewinder, Tracker};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

const PAGE: usize = 4096;
const NOBODY: u32 = 65534;
/// What the subject fills before its checkpoint: 16 MiB.
const RESIDENT_PAGES: usize = 4096;

/// A kind of request.
struct Workload {
    name: &'static str,
    dirty_pages: usize,
    /// Mapped before the checkpoint, and never touched.
    untouched_mib: usize,
    /// Whether it also leaves a new mapping and a new descriptor.
    litters: bool,
}

impl Workload {
    const fn new(
        name: &'static str,
        dirty_pages: usize,
        untouched_mib: usize,
        litters: bool,
    ) -> Self {
        Self {
            name,
            dirty_pages,
            untouched_mib,
            litters,
        }
    }
}

const WORKLOADS: [Workload; 5] = [
    Workload::new("idle", 0, 100, false),
    Workload::new("100 pages", 100, 100, false),
    Workload::new("100 pages, a mapping and a descriptor", 100, 100, true),
    Workload::new("1000 pages", 1000, 100, false),
    Workload::new("1000 pages, 10 times the address space", 1000, 1000, false),
];

/// Answers each byte of input with a byte of output, after doing the workload.
fn be_subject(workload: &Workload) -> io::Result<()> {
    let mut resident = vec![1u8; RESIDENT_PAGES * PAGE];
    let _untouched = black_box(vec![0u8; workload.untouched_mib << 20]);
    loop {
        io::stdout().write_all(b"\n")?;
        io::stdin().read_exact(&mut [0])?;
        // Every other page, so that no two can be copied as one.
        for page in resident.chunks_mut(2 * PAGE).take(workload.dirty_pages) {
            *black_box(&mut page[0]) += 1;
        }
        if workload.litters {
            std::mem::forget(black_box((vec![0u8; 1 << 20], std::fs::File::open("/")?)));
        }
    }
}

struct Subject {
    rewinder: Rewinder,
    input: ChildStdin,
    output: ChildStdout,
}

impl Subject {
    #[allow(clippy::zombie_processes, reason = "the rewinder collects it")]
    fn start(workload: &Workload, tracker: Tracker) -> Self {
        let mut command = Command::new("/proc/self/exe");
        command.args(["launch", workload.name]);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = command.spawn().expect("start the subject");
        let mut output = child.stdout.take().expect("a piped output");
        output.read_exact(&mut [0]).expect("wait for init");
        let options = Options {
            tracker,
            method: Method::default(),
            scratch: &[],
            links: &[],
        };
        Self {
            rewinder: Rewinder::checkpoint(child.id(), &options).expect("take the checkpoint"),
            input: child.stdin.take().expect("a piped input"),
            output,
        }
    }

    /// Runs a request, and times the rewind after it.
    fn time_rewind(&mut self) -> Duration {
        self.input.write_all(b"\n").expect("send a request");
        self.rewinder.resume().expect("resume the subject");
        let pause = Timespec {
            tv_sec: 0,
            tv_nsec: 100_000,
        };
        while poll(
            &mut [PollFd::new(&self.output, PollFlags::IN)],
            Some(&pause),
        ) != Ok(1)
        {
            self.rewinder.service().expect("serve the subject");
        }
        self.output.read_exact(&mut [0]).expect("read the response");
        let started = Instant::now();
        self.rewinder.rewind().expect("rewind");
        started.elapsed()
    }
}

fn measure() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .sample_size(20)
        .configure_from_args();
    let mut group = criterion.benchmark_group("rewind");
    for tracker in Tracker::ALL {
        if !(rustix::process::geteuid().is_root() && tracker.works()) {
            eprintln!("skipped: {tracker:?} needs root, and a kernel that has it");
            continue;
        }
        for workload in &WORKLOADS {
            let mut subject = None;
            let id = BenchmarkId::new(format!("{tracker:?}"), workload.name);
            group.bench_function(id, |bencher| {
                let subject = subject.get_or_insert_with(|| Subject::start(workload, tracker));
                bencher.iter_custom(|count| (0..count).map(|_| subject.time_rewind()).sum());
            });
        }
    }
    group.finish();
    criterion.final_summary();
}

fn main() -> io::Result<()> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    match &arguments[..] {
        [mode, name] if mode == "launch" => {
            fcfaas_rewind::prepare()?;
            let mut subject = Command::new("/proc/self/exe");
            Err(subject
                .args(["subject", name])
                .uid(NOBODY)
                .gid(NOBODY)
                .current_dir("/")
                .exec())
        }
        [mode, name] if mode == "subject" => {
            let workload = WORKLOADS.iter().find(|workload| workload.name == name);
            be_subject(workload.ok_or(io::ErrorKind::InvalidInput)?)
        }
        _ => {
            measure();
            Ok(())
        }
    }
}
