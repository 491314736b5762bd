//! The suite's benchmarks, with the description of each method for the report.

pub(super) struct Entry {
    /// Its command under `fcfaas bench`.
    pub name: &'static str,
    pub title: &'static str,
    pub method: &'static str,
    /// Its flags in a quick run; `None` if it takes too long for one.
    pub when_quick: Option<&'static str>,
}

pub(super) const PLAN: [Entry; 18] = [
    Entry {
        name: "start",
        title: "Starts",
        method: "The client's time to the first real response of a small Python function, by what its request finds. The kinds take turns, each once the daemon is at rest. The plain restore is Firecracker alone on the same snapshot, with no jailer and no HTTP.",
        when_quick: Some(""),
    },
    Entry {
        name: "bursts",
        title: "Starts at once",
        method: "Requests that are all due at one instant. Starts are paced, so a later request may take the instance of an earlier one. Latency counts from that instant. Plain restores all begin at that instant too. From its second burst on, a daemon has spare VMMs for up to 16.",
        when_quick: Some("--at-once 1,10"),
    },
    Entry {
        name: "snapshots",
        title: "Starts by snapshot",
        method: "A first response by the size of the guest; and by where the snapshot was taken, for a function that has work in its init and lazy imports in its handler.",
        when_quick: Some(""),
    },
    Entry {
        name: "paused",
        title: "The host's half of a start",
        method: "Firecracker is jailed, loads a snapshot and has pages written into it, and never resumes. No guest runs, so this is native on any host with /dev/kvm.",
        when_quick: Some(""),
    },
    Entry {
        name: "memory",
        title: "Snapshots and deduplication",
        method: "Memory is the kernel's account of the daemon, its VMMs and its tmpfs. Plain clones are the same instances, left running. KSM is what those would take if every equal page of guest memory were held once: it is computed from their pages, and the best that KSM could reach.",
        when_quick: Some(""),
    },
    Entry {
        name: "sizes",
        title: "The sizes of snapshots",
        method: "Python functions of one tenant are deployed in turn and left idle. Sizes are the daemon's own: a function's diff on its started runtime, its patches with its share of the pages that others use too, and what it added to the total.",
        when_quick: None,
    },
    Entry {
        name: "density",
        title: "Density",
        method: "Generated Python functions, each with its own code, imports and data, are deployed, called and left idle. Memory is by the kernel's accounts.",
        when_quick: None,
    },
    Entry {
        name: "full-host",
        title: "A full host",
        method: "Each part has a daemon of its own, with default settings but for its memory budget. A quiet Python function gets one request at a time, beside each load in turn and beside a function that only computes.",
        when_quick: None,
    },
    Entry {
        name: "scale",
        title: "Many functions",
        method: "Two daemons take turns: one with 100 functions, and one with many, whose records are copies of one deploy's. In each, a hundredth of the functions have been called and have gone idle.",
        when_quick: None,
    },
    Entry {
        name: "codec",
        title: "The patch codec",
        method: "Real guest memory as patches, beside zstd at level 1 and the sharing of equal pages.",
        when_quick: None,
    },
    Entry {
        name: "invoke",
        title: "Warm requests",
        method: "A Python function that returns its event takes turns with a route of the same daemon that only echoes. Requests go one at a time, and a sample is the median of a batch.",
        when_quick: Some(""),
    },
    Entry {
        name: "rewind",
        title: "Rewind",
        method: "The ways to separate requests take turns on the same events, one request at a time. A sample is the mean of a turn, which at low load is one request. Reuse does nothing, as on Lambda; caller rewinds only when the caller changes, which here it does not; default rewinds with no warm-up, which the others have; restart takes a new instance; groundhog rewinds by that paper's method; fork forks for each request.",
        when_quick: Some("--only back-to-back,latency,sweep --workload noop,aes"),
    },
    Entry {
        name: "runtimes",
        title: "Python and Java",
        method: "One small function in each runtime, at 128 MB and with default settings. They take turns: an instance is cloned, serves a few requests, is deduplicated and wakes. Times of requests are the client's, and those of rewinds the agent's.",
        when_quick: None,
    },
    Entry {
        name: "libraries",
        title: "Libraries",
        method: "A small function for each of 130 packages imports it, sets it up in init and uses it, with no network. Three requests to each of two instances must give what plain reuse gives, repeat no random value, and be rewound. The launchers know some of the studied packages; the unseen ones were picked afterwards.",
        when_quick: None,
    },
    Entry {
        name: "workflow",
        title: "Workflow hops",
        method: "A chain of Python functions passes a payload on, as a workflow and as invokes from the client. A hop is what one more function adds. The chain also runs as a Standard workflow, beside appends to a file with an fsync each. A second daemon is measured and restarted as its waiting executions grow in number.",
        when_quick: Some(""),
    },
    Entry {
        name: "queue",
        title: "A queue",
        method: "A mapping and a boto3 loop take turns to give a full queue to one small Python function, in batches of 10 and at the same concurrency. The loop has a process for each batch that may run, and each receives, invokes and deletes. The queue is a stand-in for SQS in the benchmark's own memory.",
        when_quick: None,
    },
    Entry {
        name: "replay",
        title: "Trace replay",
        method: "A simulation of the daemon's own memory policy and its alternatives, with the costs of starts and states measured on this host.",
        when_quick: Some(""),
    },
    Entry {
        name: "throughput",
        title: "Throughput",
        method: "A daemon that is confined to some of the cores serves a small Python function, with rewinds, to two busy clients for each core. Latency is then measured with the most cores under random arrivals, and counts from when each request was due.",
        when_quick: Some(""),
    },
];

pub(super) const FUNCTION: Entry = Entry {
    name: "function",
    title: "Your function",
    method: "Its first response by what its request finds, and its warm requests under each way to separate them. Latency at low load counts from when each request was due. Its answers are checked only for errors.",
    when_quick: Some(""),
};
