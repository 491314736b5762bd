//! The results as tables and charts, and how they measure up to the targets.

use super::corpus::Origin;
use super::scenario::{Measured, Results, Times};
use crate::findings::{Chart, Findings, Table};
use crate::stats::paired;
use crate::target::{Bound, Target};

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
        paired(&self.encode, &self.zstd_encode, |ours, zstd| ours / zstd)
    }

    fn decode_ratio(&self) -> f64 {
        paired(&self.decode, &self.zstd_decode, |ours, zstd| ours / zstd)
    }
}

fn judge(results: &Results, origin: &Origin) -> Vec<Target> {
    let (instance, numpy) = (&results.instance, &results.second_numpy);
    let zstd = |it: &Measured| it.zstd_whole.min(it.zstd_by_page);
    // Only the daemon's figure includes the device state, so use it unless it is lower.
    let stored = (origin.instance_stored_bytes as f64).max(instance.ours as f64);
    let added = numpy.ours as f64;
    let sizes = [
        (
            "Idle instance: stored, to private bytes",
            stored,
            instance.raw,
            0.05,
        ),
        (
            "Idle instance: stored, to zstd",
            stored,
            zstd(instance),
            THIRD,
        ),
        (
            "Second numpy function: stored, to its diff",
            added,
            numpy.raw,
            0.15,
        ),
        (
            "Second numpy function: stored, to zstd",
            added,
            zstd(numpy),
            THIRD,
        ),
        (
            "Second numpy function: stored, to equal pages only",
            added,
            numpy.equal_pages_only,
            THIRD,
        ),
    ];
    let sizes = sizes.map(|(measure, ours, rival, limit)| {
        Target::new(measure, ours / rival as f64, Bound::AtMost(limit))
    });
    let speeds = results.all().into_iter().flat_map(|it| {
        [
            ("encode", it.times.encode_ratio(), 2.0),
            ("decode", it.times.decode_ratio(), 1.0),
        ]
        .map(|(step, ratio, limit)| {
            Target::new(
                format!("{}: {step}, to zstd's", it.name),
                ratio,
                Bound::AtMost(limit),
            )
        })
    });
    let (few, many) = (&results.beside_few.times, &results.beside_many.times);
    // As multiples of zstd's time in the same round, which cancels drift.
    let growth = [
        ("encode", many.encode_ratio() / few.encode_ratio()),
        ("decode", many.decode_ratio() / few.decode_ratio()),
    ];
    let growth = growth.map(|(step, ratio)| {
        Target::new(
            format!("Beside 10 times the functions: {step}"),
            ratio,
            Bound::AtMost(1.5),
        )
    });
    sizes.into_iter().chain(speeds).chain(growth).collect()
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
    findings.add_table(Table::new(
        "Stored, with zstd at level 1: KiB",
        &heads,
        rows,
    ));
    findings.notes.push(format!(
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
