//! Encoding and decoding each kind of memory, as the daemon does.

use std::slice;
use std::sync::Arc;

use anyhow::{Result, ensure};
use fcfaas_dedup::{Catalog, Cataloged, Image, Page, PageIndex, Pages, Parent, Registry, Zeros};
use rustix::time::{ClockId, clock_gettime};

use super::baselines;
use super::corpus::{CROWD, Corpus};

pub(super) struct Results {
    pub instance: Measured,
    pub json: Measured,
    pub beside_few: Measured,
    pub beside_many: Measured,
    pub first_numpy: Measured,
    pub second_numpy: Measured,
}

/// The stored size in bytes under each method, and the codec's times.
pub(super) struct Measured {
    pub name: &'static str,
    pub raw: usize,
    pub equal_pages_only: usize,
    pub zstd_by_page: usize,
    pub zstd_whole: usize,
    pub xor_and_zstd: usize,
    /// The heap bytes that the image adds, including `registry`.
    pub ours: usize,
    pub registry: usize,
    pub times: Times,
}

/// For each round, microseconds of processor time for each page.
#[derive(Default)]
pub(super) struct Times {
    pub encode: Vec<f64>,
    pub zstd_encode: Vec<f64>,
    pub decode: Vec<f64>,
    pub zstd_decode: Vec<f64>,
}

struct Scenario<'a> {
    name: &'static str,
    pages: &'a Pages,
    /// The parent's memory, from the bottom up.
    layers: &'a [&'a Pages],
    /// Functions that were deployed earlier.
    siblings: &'a [Pages],
}

pub(super) fn measure_all(corpus: &Corpus, rounds: u32) -> Result<Results> {
    let function = |name, pages, siblings| {
        let layers = &[&corpus.base];
        Scenario {
            name,
            pages,
            layers,
            siblings,
        }
        .measure(rounds)
    };
    let instance = Scenario {
        name: "Idle instance of a small function",
        pages: &corpus.instance,
        layers: &[&corpus.base, &corpus.small],
        siblings: &[],
    };
    let (crowd, first_numpy) = (&corpus.crowd[..], slice::from_ref(&corpus.first_numpy));
    let few = &crowd[..CROWD / 10];
    Ok(Results {
        instance: instance.measure(rounds)?,
        json: function("JSON function", &corpus.json, &[])?,
        beside_few: function("Small function beside 2", &corpus.small, few)?,
        beside_many: function("Small function beside 20", &corpus.small, crowd)?,
        first_numpy: function("First numpy function", &corpus.first_numpy, &[])?,
        second_numpy: function("Second numpy function", &corpus.second_numpy, first_numpy)?,
    })
}

impl Scenario<'_> {
    fn measure(&self, rounds: u32) -> Result<Measured> {
        let parent = &Flattened::new(self.layers);
        let raw = baselines::concatenated(self.pages);
        let known: Vec<_> = self.layers.iter().copied().chain(self.siblings).collect();
        let mut changed = self.pages.clone();
        changed.retain(|index, page| page != parent.page(index));
        let mut measured = Measured {
            name: self.name,
            raw: raw.len(),
            equal_pages_only: baselines::equal_pages_only(self.pages, &known),
            zstd_by_page: baselines::zstd_by_page(self.pages)?,
            zstd_whole: baselines::zstd_whole(&raw)?.len(),
            xor_and_zstd: baselines::xor_and_zstd(self.pages, parent)?,
            ours: 0,
            registry: 0,
            times: Times::default(),
        };
        let times = &mut measured.times;
        // As in the daemon, an instance's registry lies over a registry that holds its function.
        let below = Arc::new(Registry::default());
        let base = &Flattened::new(&self.layers[..1]);
        let _function = (self.layers.get(1)).map(|it| Image::encode(it, base, Some(&below)));
        for _ in 0..rounds {
            // A new registry, or the encoder would find what the last round left.
            let registry = match self.layers {
                [_] => Registry::default(),
                _ => Registry::over(below.clone()),
            };
            let encode = |pages| Image::encode(pages, parent, Some(&registry));
            let siblings: Vec<_> = self.siblings.iter().map(encode).collect();
            let held_by_siblings = || siblings.iter().map(Image::stored_bytes).sum::<usize>();
            let before = (held_by_siblings(), registry.bytes());

            let image = self.time(&mut times.encode, || {
                // The daemon makes a catalog of an instance's function each time.
                let catalog = &Catalog::new(self.layers[1..].iter().flat_map(|it| it.iter()));
                Image::encode(self.pages, &Cataloged { parent, catalog }, Some(&registry))
            });
            let compressed = self.time(&mut times.zstd_encode, || baselines::zstd_whole(&raw))?;
            let decoded = self.time_again(&mut times.decode, || image.decode(parent))?;
            ensure!(decoded == changed, "{}: other pages came back", self.name);
            drop(decoded);
            let decompress = || {
                // Use a zeroed buffer as the codec does, so that both get huge pages or neither
                // does.
                let mut pages = vec![0; raw.len()];
                zstd::bulk::decompress_to_buffer(&compressed, &mut pages[..]).map(|_| pages)
            };
            ensure!(self.time_again(&mut times.zstd_decode, decompress)? == raw);

            measured.registry = registry.bytes().saturating_sub(before.1);
            measured.ours =
                image.stored_bytes() + held_by_siblings() - before.0 + measured.registry;
        }
        Ok(measured)
    }

    /// Times a second run. Otherwise the decoder that goes first pays the page faults for a buffer
    /// that the allocator then hands to the other decoder.
    fn time_again<T>(&self, samples: &mut Vec<f64>, work: impl Fn() -> T) -> T {
        drop(std::hint::black_box(work()));
        self.time(samples, work)
    }

    fn time<T>(&self, samples: &mut Vec<f64>, work: impl FnOnce() -> T) -> T {
        let micros = || {
            let now = clock_gettime(ClockId::ThreadCPUTime);
            now.tv_sec as f64 * 1e6 + now.tv_nsec as f64 / 1e3
        };
        let start = micros();
        let outcome = std::hint::black_box(work());
        samples.push((micros() - start) / self.pages.len() as f64);
        outcome
    }
}

/// Layers of pages with the quick look-up of the daemon's memory files.
struct Flattened<'a>(Vec<Option<&'a Page>>);

impl<'a> Flattened<'a> {
    fn new(layers: &[&'a Pages]) -> Self {
        let mut pages = Vec::new();
        for (index, page) in layers.iter().flat_map(|layer| layer.iter()) {
            let position = index.0 as usize;
            pages.resize(pages.len().max(position + 1), None);
            pages[position] = Some(page);
        }
        Self(pages)
    }
}

impl Parent for Flattened<'_> {
    fn page(&self, index: PageIndex) -> &Page {
        let page = self.0.get(index.0 as usize).copied().flatten();
        page.unwrap_or_else(|| Zeros.page(index))
    }
}
