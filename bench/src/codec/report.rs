//! The results as tables and charts, and how they measure up to the targets.

use super::corpus::Origin;
use super::scenario::{Measured, Results, Times};
use crate::findings::{Chart, Findings, Table};
use crate::stats::paired_ratio;
use crate::target::Target;

const THIRD: f64 = 1.0 / 3.0;

impl Results {
    fn all(&self) -> [&Measured; 6] {
        [
            &self.instance,
            &self.json,
            &self.beside_few,
            &self.beside_many,
            &self.first_numpy,
            &self.second_numpy,
        ]
    }
}

impl Times {
    fn encode_ratio(&self) -> f64 {
        paired_ratio(&self.encode, &self.zstd_encode)
    }

    fn decode_ratio(&self) -> f64 {
        paired_ratio(&self.decode, &self.zstd_decode)
    }
}

fn judge(results: &Results, origin: &Origin) -> Vec<Target> {
    let (instance, numpy) = (&results.instance, &results.second_numpy);
    let zstd = |it: &Measured| it.zstd_whole.min(it.zstd_by_page);
    // Only the daemon's figure includes the device state, so use it unless it is lower.
    let stored = (origin.instance_stored_bytes as f64).max(instance.ours as f64);
    let idle = [
        ("private bytes", instance.raw, 0.05),
        ("zstd", zstd(instance), THIRD),
    ];
    let second = [
        ("its diff", numpy.raw, 0.15),
        ("zstd", zstd(numpy), THIRD),
        ("equal pages only", numpy.equal_pages_only, THIRD),
    ];
    let mut targets = Vec::new();
    for (what, ours, rivals) in [
        ("Idle instance", stored, &idle[..]),
        ("Second numpy function", numpy.ours as f64, &second[..]),
    ] {
        for &(rival, bytes, limit) in rivals {
            let measure = format!("{what}: stored, to {rival}");
            targets.push(Target::at_most(measure, ours / bytes as f64, limit));
        }
    }
    for it in results.all() {
        for (step, ratio, limit) in [
            ("encode", it.times.encode_ratio(), 2.0),
            ("decode", it.times.decode_ratio(), 1.0),
        ] {
            let measure = format!("{}: {step}, to zstd's", it.name);
            targets.push(Target::at_most(measure, ratio, limit));
        }
    }
    let (few, many) = (&results.beside_few.times, &results.beside_many.times);
    // As multiples of zstd's time in the same round, which cancels drift.
    for (step, ratio) in [
        ("encode", many.encode_ratio() / few.encode_ratio()),
        ("decode", many.decode_ratio() / few.decode_ratio()),
    ] {
        let measure = format!("Beside 10 times the functions: {step}");
        targets.push(Target::at_most(measure, ratio, 1.5));
    }
    targets
}

pub(super) fn findings(results: &Results, origin: &Origin) -> Findings {
    let mut findings = Findings::on(&origin.host);
    // The codec runs on the host, so its times are real even if the guests were emulated.
    findings.host.iter_mut().for_each(|it| it.emulated = false);
    let kib = |bytes: usize| format!("{:.0}", bytes as f64 / 1024.0);
    let rows = results.all().into_iter().map(|it| {
        let sizes = [
            it.raw,
            it.equal_pages_only,
            it.zstd_by_page,
            it.zstd_whole,
            it.xor_and_zstd,
            it.ours,
            it.registry,
        ];
        [&[it.name.to_owned()], &sizes.map(kib)[..]].concat()
    });
    let heads = [
        "memory",
        "raw",
        "equal pages only",
        "zstd by page",
        "zstd whole",
        "XOR and zstd",
        "ours",
        "of it, registry",
    ];
    let title = "Stored, with zstd at level 1: KiB";
    findings.add_table(Table::new(title, &heads, rows));
    findings.note(format!(
        "With its device state, the daemon held {} KiB for the instance.",
        origin.instance_stored_bytes.div_ceil(1024)
    ));

    let mut sizes = Chart::dots("codec-sizes", "What is stored", "KiB");
    let mut speeds = Chart::dots("codec-times", "Processor time for each page", "µs");
    for it in results.all() {
        for (label, bytes) in [("raw", it.raw), ("zstd", it.zstd_whole), ("ours", it.ours)] {
            sizes.add(it.name, label, [bytes as f64 / 1024.0]);
        }
        for (label, samples) in [
            ("encode", &it.times.encode),
            ("zstd's encode", &it.times.zstd_encode),
            ("decode", &it.times.decode),
            ("zstd's decode", &it.times.zstd_decode),
        ] {
            speeds.add(it.name, label, samples.iter().copied());
        }
    }
    findings.add_charts([sizes, speeds]);
    findings.targets = judge(results, origin);
    findings
}
