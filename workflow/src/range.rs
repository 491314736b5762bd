//! The integers of `States.ArrayRange` and `$range`.

/// From `first` up or down to `last`, inclusive. It never ends if `step` is 0.
pub fn inclusive(first: i64, last: i64, step: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(first), move |item| item.checked_add(step)).take_while(move |item| {
        if step > 0 {
            *item <= last
        } else {
            *item >= last
        }
    })
}
