//! A delta of device state.

use fcfaas_dedup::delta;

const REFERENCE: &[u8] = b"vcpu 0: rip=ffffffff81000000 rsp=ffffc90000013e98 rflags=00000246";
const STATE: &[u8] = b"vcpu 0: rip=ffffffff81a0c2de rsp=ffffc90000013e98 rflags=00000246 halted";
/// The size of a delta's version byte and checksum.
const HEAD_BYTES: usize = 1 + 8;

/// Reads `input` as a delta, and also makes a delta of it.
pub fn check(input: &[u8]) -> bool {
    let made = delta::encode(input, REFERENCE);
    assert_eq!(delta::decode(&made, REFERENCE).as_deref(), Ok(input));
    let Ok(decoded) = delta::decode(input, REFERENCE) else {
        return false;
    };
    let head = &delta::encode(&decoded, REFERENCE)[..HEAD_BYTES];
    assert!(input.starts_with(head), "the checksum is of other bytes");
    true
}

/// Deltas of edited, uniform and empty state.
pub fn seeds() -> Vec<Vec<u8>> {
    [STATE, &[7; 1000], &[]]
        .map(|it| delta::encode(it, REFERENCE))
        .to_vec()
}
