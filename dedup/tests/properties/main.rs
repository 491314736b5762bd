//! Seeded properties of the crate's public surface.

mod damage;
mod delta;
mod memory;
mod pages;
mod promotion;
mod round_trip;
mod sharing;
mod size;
