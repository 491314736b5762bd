//! Random values for expressions and retries.

use sha2::{Digest, Sha256};

use crate::scope::SharedEnv;

const FRACTION_STEPS: u64 = 1 << f64::MANTISSA_DIGITS;

/// A random generator that is seeded once from the environment, and then needs no borrow of it.
pub struct Random {
    seed: [u8; 32],
    drawn: u64,
}

impl Random {
    pub fn new(env: &dyn SharedEnv) -> Self {
        let mut seed = [0; 32];
        env.fill_random(&mut seed);
        Self { seed, drawn: 0 }
    }

    fn draw(&mut self) -> u128 {
        self.drawn += 1;
        let digest = Sha256::new()
            .chain_update(self.seed)
            .chain_update(self.drawn.to_le_bytes())
            .finalize();
        u128::from_le_bytes(std::array::from_fn(|at| digest[at]))
    }

    /// A number in `0..bound`, or 0 if `bound` is 0.
    pub fn below(&mut self, bound: u64) -> u64 {
        let drawn = self.draw().checked_rem(bound.into());
        drawn.and_then(|drawn| drawn.try_into().ok()).unwrap_or(0)
    }

    /// A number in `0.0..1.0`.
    pub fn fraction(&mut self) -> f64 {
        self.below(FRACTION_STEPS) as f64 / FRACTION_STEPS as f64
    }

    pub fn uuid(&mut self) -> String {
        uuid::Builder::from_random_bytes(self.draw().to_le_bytes())
            .into_uuid()
            .to_string()
    }
}

/// The generator that Java specifies, which AWS uses when it is given a seed.
pub struct Seeded(u64);

impl Seeded {
    const MULTIPLIER: u64 = 0x5_DEEC_E66D;
    const STATE_BITS: u32 = 48;

    pub fn new(seed: i64) -> Self {
        Self(seed.cast_unsigned() ^ Self::MULTIPLIER)
    }

    fn bits(&mut self, count: u32) -> u64 {
        self.0 = self.0.wrapping_mul(Self::MULTIPLIER).wrapping_add(11) % (1 << Self::STATE_BITS);
        self.0 >> (Self::STATE_BITS - count)
    }

    /// A number in `0..bound`, or 0 if `bound` is 0.
    pub fn below(&mut self, bound: u64) -> u64 {
        let drawn = match bound > 1 << 31 {
            true => self.bits(32) << 32 | self.bits(32),
            false => self.bits(31),
        };
        drawn.checked_rem(bound).unwrap_or(0)
    }

    /// A number in `0.0..1.0`.
    pub fn fraction(&mut self) -> f64 {
        ((self.bits(26) << 27) + self.bits(27)) as f64 / FRACTION_STEPS as f64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn seeded_numbers_reach_the_top_of_a_wide_range() {
        for bound in [1 << 31, 1 << 32, 1 << 50, u64::MAX] {
            let drawn = (0..100).map(|seed| Seeded::new(seed << 20).below(bound));
            assert!((bound / 4 * 3..bound).contains(&drawn.max().unwrap()));
        }
    }
}
