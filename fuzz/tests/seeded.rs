//! Each fuzz target on its seeds, and on seeded mutations of them.

use fastrand::Rng;

const MUTANTS: usize = 2000;

fn mutated(seed: &[u8], rng: &mut Rng) -> Vec<u8> {
    let mut bytes = seed.to_vec();
    for _ in 0..rng.usize(1..4) {
        // Half of the mutations hit the first bytes, where the lengths are.
        let reach = bytes.len().min([40, usize::MAX][rng.usize(..2)]);
        let at = rng.usize(..reach);
        match rng.u8(..8) {
            0 => bytes.truncate(at + 1),
            1 => bytes.insert(at, rng.u8(..)),
            2 => bytes[at] = 0xff,
            3 | 4 => bytes[at] ^= 1 << rng.u8(..8),
            _ => bytes[at] = rng.u8(..),
        }
    }
    bytes
}

/// Returns how many mutants were refused.
fn exercise(check: fn(&[u8]) -> bool, seeds: &[Vec<u8>], mutants: usize) -> usize {
    assert!(seeds.iter().all(|seed| check(seed)), "a seed is stale");
    let rng = &mut Rng::with_seed(0);
    let inputs = seeds.iter().cycle().map(|seed| mutated(seed, rng));
    let inputs = inputs.take(mutants).chain([Vec::new()]);
    inputs.filter(|input| !check(input)).count()
}

macro_rules! decoder_tests {
    ($($target:ident),*) => {$(
        #[test]
        fn $target() {
            use fcfaas_fuzz::$target::{check, seeds};
            assert!(exercise(check, &seeds(), MUTANTS) > MUTANTS / 2);
        }
    )*};
}

decoder_tests!(block, delta, frame, image, json, patches);

#[test]
fn round_trip() {
    use fcfaas_fuzz::round_trip::{check, seeds};
    assert_eq!(exercise(check, &seeds(), MUTANTS / 10), 0);
}
