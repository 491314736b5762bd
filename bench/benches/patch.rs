//! Patch encode and decode, beside zstd level 1 on the same pages.
//!
//! The memory is made from a seed to resemble an interpreter's heap. Each
//! scenario prints its stored size, since speed means little without it.

use criterion::{Criterion, Throughput};
use fastrand::Rng;
use fcfaas_dedup::{
    Catalog, Cataloged, Error, Image, Overlay, PAGE_SIZE, Page, PageIndex, Pages, Parent, Registry,
    Unpacking, Zeros,
};

const SNAPSHOT_PAGES: u32 = 4000;
const INSTANCE_PAGES: usize = 800;
const OBJECT_BYTES: usize = 64;

/// Pages from `first` of small objects, whose pointers lead into a mapping at `address`.
fn snapshot(first: u32, address: u64) -> Pages {
    let mut rng = Rng::with_seed(1);
    let mut pages = Pages::with_indexes((first..first + SNAPSHOT_PAGES).map(PageIndex).collect());
    for (_, page) in pages.iter_mut() {
        for object in page.as_chunks_mut::<OBJECT_BYTES>().0 {
            let (count, class) = (rng.u64(1..4), 0x95_0000 + 416 * rng.u64(..12));
            let (left, right) = (rng.u64(..1 << 16), rng.u64(..1 << 16));
            let name = u64::from_le_bytes(std::array::from_fn(|_| rng.u8(b'a'..=b'p')));
            let words = [
                count,
                class,
                address + 64 * left,
                address + 64 * right,
                rng.u64(..40),
                name,
                0,
                0,
            ];
            object.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        }
    }
    pages
}

/// Changes some objects' reference counts, and replaces a field in a few.
fn touch(page: &mut Page, rng: &mut Rng) {
    let objects = page.as_chunks_mut::<OBJECT_BYTES>().0;
    for _ in 0..rng.usize(1..12) {
        let object = &mut objects[rng.usize(..objects.len())];
        object[0] += 1;
        if rng.u8(..4) == 0 {
            rng.fill(&mut object[40..48]);
        }
    }
}

/// Pages that requests changed in place, and a third that the guest copied elsewhere first.
fn instance(snapshot: &Pages) -> Pages {
    let mut rng = Rng::with_seed(2);
    let mut used: Vec<_> = snapshot.iter().collect();
    rng.shuffle(&mut used);
    used.truncate(INSTANCE_PAGES);
    for (index, _) in used.iter_mut().step_by(3) {
        index.0 += SNAPSHOT_PAGES;
    }
    used.sort_by_key(|&(index, _)| index);
    let mut pages = Pages::with_indexes(used.iter().map(|&(index, _)| index).collect());
    for ((_, page), (_, original)) in pages.iter_mut().zip(used) {
        *page = *original;
        touch(page, &mut rng);
    }
    pages
}

fn on_two_threads(unpack: Unpacking) -> Result<(), Error> {
    std::thread::scope(|scope| {
        let helper = scope.spawn(unpack);
        unpack().and(helper.join().expect("decoding does not panic"))
    })
}

/// Measures one scenario. `siblings` are the images that `registry` already serves.
fn compare(
    criterion: &mut Criterion,
    scenario: &str,
    pages: &Pages,
    parent: &dyn Parent,
    registry: &Registry,
    siblings: &[Image],
) {
    let raw: Vec<u8> = pages.runs().flat_map(|(_, run)| run).copied().collect();
    let compress = || zstd::bulk::compress(&raw, 1).expect("zstd compresses");
    let encode = || Image::encode(pages, parent, Some(registry));
    let mut group = criterion.benchmark_group(format!("patch/{scenario}"));
    group.throughput(Throughput::Bytes(raw.len() as u64));
    group.sample_size(20);

    // Time this before an image of these pages is kept, or the encoder would find them all in it.
    group.bench_function("encode", |bencher| bencher.iter(encode));
    group.bench_function("zstd-encode", |bencher| bencher.iter(compress));

    let held_by_siblings = || siblings.iter().map(Image::stored_bytes).sum::<usize>();
    let before = held_by_siblings();
    let (image, compressed) = (encode(), compress());
    assert_eq!(image.decode(parent).as_ref(), Ok(pages));
    group.bench_function("decode", |bencher| bencher.iter(|| image.decode(parent)));
    group.bench_function("decode-on-two-threads", |bencher| {
        bencher.iter(|| image.decode_shared(parent, on_two_threads));
    });
    group.bench_function("zstd-decode", |bencher| {
        bencher.iter(|| zstd::bulk::decompress(&compressed, raw.len()));
    });
    group.finish();
    println!(
        "patch/{scenario}: {} KiB add {} KiB as patches, {} KiB under zstd\n",
        pages.len() * PAGE_SIZE / 1024,
        (image.stored_bytes() + held_by_siblings() - before) / 1024,
        compressed.len() / 1024,
    );
}

fn patch(criterion: &mut Criterion) {
    let first = snapshot(0, 0x7f12_3456_7000);
    let empty = Registry::default;
    compare(criterion, "first-function", &first, &Zeros, &empty(), &[]);

    let mut rng = Rng::with_seed(3);
    let mut second = snapshot(10_000, 0x7fed_cba9_8000);
    second
        .runs_mut()
        .for_each(|(_, run)| run.rotate_left(5 * OBJECT_BYTES));
    second
        .iter_mut()
        .for_each(|(_, page)| touch(page, &mut rng));
    let registry = Registry::default();
    let siblings = [Image::encode(&first, &Zeros, Some(&registry))];
    compare(
        criterion,
        "second-function",
        &second,
        &Zeros,
        &registry,
        &siblings,
    );

    let parent = Cataloged {
        parent: &Overlay {
            pages: &first,
            below: &Zeros,
        },
        catalog: &Catalog::new(first.iter()),
    };
    let idle = instance(&first);
    compare(criterion, "idle-instance", &idle, &parent, &empty(), &[]);
    criterion.bench_function("patch/catalog", |bencher| {
        bencher.iter(|| Catalog::new(first.iter()))
    });
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    patch(&mut criterion);
    criterion.final_summary();
}
