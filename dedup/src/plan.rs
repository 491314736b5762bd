//! Choosing, line by line, which of several similar pages to copy from.
//!
//! Costs and gains are estimates of bytes of patch.

use std::ops::Range;

use crate::pages::{LINES, Page, ZERO_PAGE};
use crate::patch::estimate;
use crate::recipe::Span;
use crate::vector::vectorised;

/// The bytes that a piece must save to be worth its entry in a recipe.
const PIECE_COST: u32 = 24;
/// A patch of at most this many bytes ends the search for better sources.
const GOOD_ENOUGH: u32 = 128;
/// The most that a patch may cost, in percent of one that starts from zeros.
const MAX_PATCH_PERCENT: u32 = 64;

/// The best sources found so far for one page. `S` identifies a source page.
pub(crate) struct Plan<'a, S> {
    page: &'a Page,
    /// Each line's source and shift; `None` leaves it zero.
    choices: [Option<(S, i16)>; LINES],
    line_costs: [u16; LINES],
    cost: u32,
    cost_from_zeros: u32,
}

impl<'a, S: Copy + PartialEq> Plan<'a, S> {
    /// A plan that copies nothing.
    pub fn new(page: &'a Page) -> Self {
        let line_costs = line_costs(&ZERO_PAGE, page);
        let cost = line_costs.into_iter().map(u32::from).sum();
        Self {
            page,
            choices: [None; LINES],
            line_costs,
            cost,
            cost_from_zeros: cost,
        }
    }

    pub fn is_good_enough(&self) -> bool {
        self.cost <= GOOD_ENOUGH
    }

    /// Whether to store the page as a patch, rather than compress it as a new base page.
    pub fn is_worth_patching(&self) -> bool {
        self.is_good_enough() || 100 * self.cost <= MAX_PATCH_PERCENT * self.cost_from_zeros
    }

    /// Copies the best run of lines from `content` if that saves more than `extra_cost` bytes,
    /// beyond the cost of a piece. Returns whether it did.
    pub fn consider(&mut self, source: S, content: &Page, shift: i16, extra_cost: u32) -> bool {
        let costs = if shift == 0 {
            line_costs(content, self.page)
        } else {
            let mut draft = ZERO_PAGE;
            Span::shifted(shift).copy(content, &mut draft);
            line_costs(&draft, self.page)
        };
        let gains =
            std::array::from_fn(|line| i32::from(self.line_costs[line]) - i32::from(costs[line]));
        let (lines, gain) = best_stretch(&gains);
        let pays = gain > PIECE_COST + extra_cost;
        if pays {
            self.cost -= gain;
            self.line_costs[lines.clone()].copy_from_slice(&costs[lines.clone()]);
            self.choices[lines].fill(Some((source, shift)));
        }
        pays
    }

    /// Each source and span to copy, with the estimated bytes of its patch. Spans do not overlap.
    #[expect(clippy::cast_possible_truncation, reason = "a page has 64 lines")]
    pub fn spans(&self) -> impl Iterator<Item = (S, Span, u16)> {
        let mut end_line = 0;
        self.choices.chunk_by(|a, b| a == b).filter_map(move |run| {
            let first_line = end_line;
            end_line += run.len() as u8;
            let (source, shift) = run[0]?;
            let span = Span {
                first_line,
                end_line,
                shift,
            };
            let costs = &self.line_costs[first_line.into()..end_line.into()];
            Some((source, span, costs.iter().sum()))
        })
    }
}

fn line_costs(draft: &Page, page: &Page) -> [u16; LINES] {
    let (draft, page) = (draft.as_chunks().0, page.as_chunks().0);
    let mut costs = [0; LINES];
    vectorised(
        #[inline(always)]
        || {
            for ((cost, draft), line) in costs.iter_mut().zip(draft).zip(page) {
                *cost = estimate(draft, line);
            }
        },
    );
    costs
}

/// The run of consecutive lines with the greatest total gain, and that gain.
fn best_stretch(gains: &[i32; LINES]) -> (Range<usize>, u32) {
    let (mut best, mut best_gain) = (0..0, 0);
    let (mut start, mut running) = (0, 0);
    for (line, gain) in gains.iter().enumerate() {
        if running < 0 {
            (start, running) = (line, 0);
        }
        running += gain;
        if running > best_gain {
            (best, best_gain) = (start..line + 1, running);
        }
    }
    // A piece that covers the whole page has a shorter recipe.
    let best_gain = best_gain.cast_unsigned();
    match u32::try_from(gains.iter().sum::<i32>()) {
        Ok(whole) if whole + PIECE_COST / 2 >= best_gain => (0..LINES, whole),
        _ => (best, best_gain),
    }
}
