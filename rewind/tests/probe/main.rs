//! Rewinds a real process, `probe.c`, with every tracker that this kernel has.

#![allow(clippy::unwrap_used)]

use std::io::{Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{ChildStdin, ChildStdout, Command, ExitCode, Stdio};

use fcfaas_rewind::{Error, Method, Options, Rewinder, Tracker};
use libtest_mimic::{Arguments, Failed, Trial};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::time::{ClockId, clock_gettime, clock_settime};

const NOBODY: u32 = 65534;

/// The channels that a skipped scan, or a thread left asleep, would be the first to miss.
const SHORTCUT_CHANNELS: [&str; 11] = [
    "untouched",
    "written_by_kernel",
    "written_by_vfork_child",
    "dropped",
    "moved",
    "rounding_in_thread",
    "thread_stack",
    "thread_name",
    "requeued_thread",
    "signal_for_sleeper",
    "ended_thread",
];

struct Probe {
    pid: u32,
    rewinder: Rewinder,
    input: ChildStdin,
    output: ChildStdout,
}

impl Probe {
    fn start(program: &Path, tracker: Tracker) -> Self {
        Self::start_with(program, tracker, Method::Selective, &[])
    }

    #[allow(clippy::zombie_processes, reason = "the rewinder collects it")]
    fn start_with(program: &Path, tracker: Tracker, method: Method, env: &[(&str, &str)]) -> Self {
        let mut launcher = Command::new(std::env::current_exe().unwrap());
        launcher
            .arg("launch")
            .arg(program)
            .envs(env.iter().copied());
        launcher
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let mut child = launcher.spawn().unwrap();
        let mut output = child.stdout.take().unwrap();
        output.read_exact(&mut [0; b"ready\n".len()]).unwrap();
        while !is_asleep(child.id()) {
            std::thread::yield_now();
        }
        let options = Options {
            tracker,
            method,
            scratch: &[],
            links: &[],
        };
        Self {
            pid: child.id(),
            rewinder: Rewinder::checkpoint(child.id(), &options).unwrap(),
            input: child.stdin.take().unwrap(),
            output,
        }
    }

    fn ask(&mut self, verb: &str, argument: &str) -> String {
        self.input
            .write_all(format!("{verb} {argument}\n").as_bytes())
            .unwrap();
        self.rewinder.resume().unwrap();
        let mut answer = Vec::new();
        while !answer.ends_with(b"\n") {
            self.rewinder
                .service()
                .unwrap_or_else(|error| panic!("{verb} {argument}: {error}"));
            let pause = Timespec {
                tv_sec: 0,
                tv_nsec: 100_000,
            };
            if poll(
                &mut [PollFd::new(&self.output, PollFlags::IN)],
                Some(&pause),
            ) == Ok(1)
            {
                let mut buffer = [0; 4096];
                let count = self.output.read(&mut buffer).unwrap();
                answer.extend(&buffer[..count]);
            }
        }
        String::from_utf8(answer).unwrap().trim().to_owned()
    }

    /// Serves trivial requests until the rewind takes all of its shortcuts.
    fn idle(&mut self) {
        for _ in 0..40 {
            self.ask("seek", "data");
            self.rewinder.rewind().unwrap();
        }
    }

    /// Rewinds, verifies all of memory, and returns the number of pages written.
    fn rewind(&mut self, after: &str) -> usize {
        let rewound = self
            .rewinder
            .rewind()
            .and_then(|report| self.rewinder.verify().map(|()| report));
        rewound
            .unwrap_or_else(|error| panic!("after {after}: {error:?}"))
            .pages
    }
}

fn is_asleep(pid: u32) -> bool {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap();
    let mut states =
        threads.map(|thread| std::fs::read_to_string(thread.unwrap().path().join("stat")));
    states.all(|stat| stat.unwrap().contains(") S "))
}

fn no_channel_carries_a_secret_across_a_rewind(program: &Path, tracker: Tracker) {
    let mut probe = Probe::start(program, tracker);
    let list = probe.ask("list", "-");
    let channels: Vec<_> = list.split(' ').collect();
    // The test of the shortcuts relies on this one to prove that its channels work.
    assert!(SHORTCUT_CHANNELS.iter().all(|it| channels.contains(it)));
    for channel in channels {
        probe.ask("plant", channel);
        assert_eq!(
            probe.ask("seek", channel),
            "1",
            "{channel} does not work as a channel"
        );
        probe.rewind(channel);
        probe.ask("plant", channel);
        probe.rewind(channel);
        assert_eq!(probe.ask("seek", channel), "0", "{channel} leaks");
        probe.rewind(channel);
    }
}

fn no_shortcut_lets_a_secret_through(program: &Path, tracker: Tracker) {
    let mut probe = Probe::start(program, tracker);
    for channel in SHORTCUT_CHANNELS {
        probe.idle();
        probe.ask("plant", channel);
        probe.rewind(channel);
        assert_eq!(probe.ask("seek", channel), "0", "{channel} leaks");
        probe.rewinder.rewind().unwrap();
    }
}

fn a_sleeping_thread_is_left_alone(program: &Path, tracker: Tracker) {
    let mut probe = Probe::start(program, tracker);
    let threads = std::fs::read_dir(format!("/proc/{}/task", probe.pid)).unwrap();
    let mut threads = threads.map(|entry| entry.unwrap().path());
    let worker = threads
        .find(|path| !path.ends_with(probe.pid.to_string()))
        .unwrap();
    let switches = || {
        let status = std::fs::read_to_string(worker.join("status")).unwrap();
        let count = status
            .lines()
            .find_map(|line| line.strip_prefix("voluntary_ctxt_switches:"));
        count.unwrap().trim().parse::<u32>().unwrap()
    };
    // Several tries, as a slow start may disturb the thread's first sleep.
    let is_left_alone = (0..5).any(|_| {
        let before = switches();
        probe.idle();
        switches() == before
    });
    assert!(is_left_alone);
    probe.ask("plant", "thread_name");
    assert_eq!(probe.ask("seek", "thread_name"), "1", "it no longer wakes");
}

fn new_memory_is_faulted_in_only_once(program: &Path, tracker: Tracker) {
    let mut probe = Probe::start(program, tracker);
    for kind in ["medium", "heap", "large"] {
        probe.ask("seek", "data");
        probe.rewind(kind);
        let [first, second] = [(); 2].map(|()| {
            let faults: u32 = probe.ask("fill", kind).parse().unwrap();
            probe.rewind(kind);
            faults
        });
        // The reserve needs `PAGEMAP_SCAN`, which a kernel with no tracker may lack.
        assert_eq!(
            second < first / 2,
            tracker != Tracker::Compare,
            "{kind}: {first}, then {second}"
        );
    }
}

fn lent_memory_behaves_as_the_kernels(program: &Path, tracker: Tracker) {
    let mut probe = Probe::start(program, tracker);
    for seed in (0..12).map(|seed| seed.to_string()) {
        assert_eq!(probe.ask("juggle", &seed), "1", "seed {seed}");
        probe.rewind(&seed);
    }
}

fn random_changes_are_undone(program: &Path, tracker: Tracker) {
    churn(Probe::start(program, tracker), 150);
}

fn the_baseline_undoes_random_changes_too(program: &Path, tracker: Tracker) {
    churn(
        Probe::start_with(program, tracker, Method::Groundhog, &[]),
        10,
    );
}

fn churn(mut probe: Probe, seeds: u32) {
    let pristine = probe.ask("state", "-");
    for seed in (0..seeds).map(|seed| seed.to_string()) {
        probe.ask("churn", &seed);
        probe.rewind(&seed);
        assert_eq!(probe.ask("state", "-"), pristine, "seed {seed}");
    }
}

fn the_work_follows_what_recent_requests_wrote(program: &Path, tracker: Tracker) {
    let mut probe = Probe::start(program, tracker);
    let mut pages = |channel| {
        probe.ask("plant", channel);
        probe.rewind(channel)
    };
    assert!(pages("data") < 32);
    assert!(pages("large") > 4000);
    assert!(pages("data") < 32);
    // A new neighbour must not make an old mapping look written.
    assert!(pages("raised_break") < 32);
}

fn what_cannot_be_undone_is_named(program: &Path, tracker: Tracker) {
    for culprit in ["semget", "9999", "personality", "prctl", "[vdso]", "execve"] {
        let mut probe = Probe::start(program, tracker);
        probe.ask("taint", culprit);
        match probe.rewinder.rewind() {
            Err(Error::Irreversible(cause)) => assert!(cause.contains(culprit), "{cause}"),
            other => panic!("{culprit}: {other:?}"),
        }
    }
}

/// This test sets the machine's clock, and so runs only in the lab.
fn a_day_old_checkpoint_has_no_sleep_overdue(program: &Path, tracker: Tracker) {
    let leap = |days: i64| {
        let mut now = clock_gettime(ClockId::Realtime);
        now.tv_sec += days * 24 * 60 * 60;
        clock_settime(ClockId::Realtime, now).unwrap();
    };
    let mut probe = Probe::start_with(program, tracker, Method::Selective, &[("SLEEPS", "1")]);
    leap(1);
    for _ in 0..3 {
        assert_eq!(probe.ask("sleeps", "50"), "0");
        probe.rewind("sleeps");
    }
    // A day that passes within a request does end the sleeps.
    probe.ask("sleeps", "0");
    leap(1);
    assert!((0..1000).any(|_| probe.ask("sleeps", "10") == "2"));
    leap(-2);
}

fn compile(folder: &Path) -> PathBuf {
    let (source, program) = (folder.join("probe.c"), folder.join("probe"));
    std::fs::write(&source, include_str!("probe.c")).unwrap();
    let mut cc = Command::new("cc");
    cc.args(["-w", "-pthread", "-o"]).arg(&program).arg(source);
    assert!(cc.status().unwrap().success());
    rustix::fs::chmod(folder, rustix::fs::Mode::from_raw_mode(0o755)).unwrap();
    program
}

/// The guest's tracker is the one that matters most, and the lab's kernel has it.
fn soft_dirty_in_the_lab() -> Result<(), Failed> {
    let mut lab = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/../tools/lab"));
    let status = lab
        .arg(std::env::current_exe()?)
        .args(["--include-ignored", "SoftDirty::"])
        .status()?;
    assert!(status.success(), "the lab ended with {status}");
    Ok(())
}

fn main() -> ExitCode {
    if let [_, mode, program] = &std::env::args().collect::<Vec<_>>()[..]
        && mode == "launch"
    {
        fcfaas_rewind::prepare().unwrap();
        let error = Command::new(program)
            .uid(NOBODY)
            .gid(NOBODY)
            .current_dir("/")
            .exec();
        panic!("cannot start {program}: {error}");
    }
    macro_rules! named {
        ($($test:ident),*) => { [$((stringify!($test), $test as fn(&Path, Tracker))),*] };
    }
    let tests = named![
        no_channel_carries_a_secret_across_a_rewind,
        no_shortcut_lets_a_secret_through,
        a_sleeping_thread_is_left_alone,
        new_memory_is_faulted_in_only_once,
        lent_memory_behaves_as_the_kernels,
        random_changes_are_undone,
        the_baseline_undoes_random_changes_too,
        the_work_follows_what_recent_requests_wrote,
        what_cannot_be_undone_is_named,
        a_day_old_checkpoint_has_no_sleep_overdue
    ];
    let is_in_the_lab = std::env::var_os("FCFAAS_LAB").is_some();
    let folder = tempfile::tempdir().unwrap();
    let program = compile(folder.path());
    let mut trials = Vec::new();
    for tracker in Tracker::ALL {
        let skipped = !(rustix::process::geteuid().is_root() && tracker.works());
        if skipped && tracker == Tracker::SoftDirty && !is_in_the_lab {
            trials.push(Trial::test("SoftDirty::in_the_lab", soft_dirty_in_the_lab));
            continue;
        }
        if skipped {
            eprintln!("SKIPPED: {tracker:?} needs root, and a kernel that has it");
        }
        for (name, test) in tests {
            // Comparison takes no shortcut with memory, and is too slow for so many rewinds.
            if tracker == Tracker::Compare && name.starts_with("no_shortcut") {
                eprintln!("SKIPPED: {tracker:?}::{name}, which is too slow with this tracker");
                continue;
            }
            if name.starts_with("a_day_old") && !(is_in_the_lab && tracker == Tracker::SoftDirty) {
                eprintln!("SKIPPED: {tracker:?}::{name} runs only in the lab, with SoftDirty");
                continue;
            }
            let program = program.clone();
            let run = move || {
                test(&program, tracker);
                Ok(())
            };
            trials
                .push(Trial::test(format!("{tracker:?}::{name}"), run).with_ignored_flag(skipped));
        }
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
