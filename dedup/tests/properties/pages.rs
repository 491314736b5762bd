//! Sets of pages, and overlays of them.

use fcfaas_dedup::{Overlay, PAGE_SIZE, PageIndex, Pages, Parent};

use crate::memory::{assorted, for_seeds, over_zeros, pages_at};

#[test]
fn runs_are_sorted_and_as_long_as_they_can_be() {
    let mut pages = Pages::with_indexes([9, u32::MAX, 3, 4, 3, 5].map(PageIndex).to_vec());
    for (fill, (_, run)) in (1..).zip(pages.runs_mut()) {
        run.fill(fill);
    }
    let runs: Vec<_> = (pages.runs())
        .map(|(first, run)| (first.0, run.len() / PAGE_SIZE, run[run.len() - 1]))
        .collect();
    assert_eq!(runs, [(3, 3, 1), (9, 1, 2), (u32::MAX, 1, 3)]);
}

#[test]
fn retained_pages_keep_their_content() {
    for_seeds(10, |rng| {
        let all = assorted(rng, 50, &[]);
        let mut some = all.clone();
        some.retain(|index, _| index.0 % 3 != 0);
        for (index, page) in all.iter() {
            assert_eq!(some.get(index), (index.0 % 3 != 0).then_some(page));
        }
    });
}

#[test]
fn an_overlay_shows_the_topmost_page() {
    let (below, top) = (
        pages_at(0, &[1; 2 * PAGE_SIZE]),
        pages_at(1, &[2; PAGE_SIZE]),
    );
    let overlay = Overlay {
        pages: &top,
        below: &over_zeros(&below),
    };
    assert_eq!(
        [0, 1, 2].map(|index| overlay.page(PageIndex(index))[0]),
        [1, 2, 0]
    );
}
