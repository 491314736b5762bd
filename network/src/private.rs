//! The addresses that are not on the public internet, and which of them an operator has opened.

use std::net::Ipv4Addr;

use crate::Block;

/// RFC 1918's ranges, and those for carriers' NAT and for benchmarks, which clusters also use.
pub(crate) fn ranges() -> [Block; 5] {
    [
        Block::new(Ipv4Addr::new(10, 0, 0, 0), 8),
        Block::new(Ipv4Addr::new(100, 64, 0, 0), 10),
        Block::new(Ipv4Addr::new(172, 16, 0, 0), 12),
        Block::new(Ipv4Addr::new(192, 168, 0, 0), 16),
        Block::new(Ipv4Addr::new(198, 18, 0, 0), 15),
    ]
}

/// Whether all of `block` is in one private range. A wider block, such as `0.0.0.0/0`, does not
/// name a private network, and so opens none.
pub(crate) fn is_private(block: Block) -> bool {
    ranges().iter().any(|range| range.covers(block))
}

/// The parts of `block` that are in none of `opened`.
pub(crate) fn closed_parts(block: Block, opened: &[Block]) -> Vec<Block> {
    if opened.iter().any(|it| it.covers(block)) {
        return Vec::new();
    }
    if !opened.iter().any(|it| block.covers(*it)) {
        return vec![block];
    }
    let halves = block.halves();
    halves.flat_map(|it| closed_parts(it, opened)).collect()
}
