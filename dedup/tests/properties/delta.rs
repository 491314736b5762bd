//! Deltas of device state.

use fcfaas_dedup::{Error, delta};

use crate::memory::{for_seeds, noise};

#[test]
fn edited_state_comes_back_from_a_small_delta() {
    for_seeds(20, |rng| {
        let reference = noise(rng, 10);
        let mut state = reference.clone();
        for _ in 0..10 {
            state.insert(rng.usize(..reference.len()), rng.u8(..));
        }
        let delta = delta::encode(&state, &reference);
        assert!(delta.len() < 200, "{}", delta.len());
        assert_eq!(delta::decode(&delta, &reference).unwrap(), state);
        assert_eq!(delta::decode(&delta, &noise(rng, 10)), Err(Error::Checksum));
    });
}

#[test]
fn either_side_may_be_empty_or_uniform() {
    let sides = [vec![], vec![1], vec![0; 4 << 20]];
    for bytes in &sides {
        for reference in &sides {
            let delta = delta::encode(bytes, reference);
            assert!(delta::decode(&delta, reference).unwrap() == *bytes);
        }
    }
}

#[test]
fn damage_never_gives_wrong_bytes() {
    for_seeds(5, |rng| {
        let reference = noise(rng, 1);
        let state = [&reference[100..], b"changed"].concat();
        let delta = delta::encode(&state, &reference);
        for at in 0..delta.len() {
            assert!(delta::decode(&delta[..at], &reference).is_err());
            let mut damaged = delta.clone();
            damaged[at] ^= rng.u8(1..);
            if let Ok(decoded) = delta::decode(&damaged, &reference) {
                assert_eq!(decoded, state);
            }
        }
    });
}
