//! Packages as people bring them, each compared with its clean form.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod build_image;
mod build_zip;
mod images;
mod inference;
mod installs;
mod layers;
mod mutation;
mod packing;
mod support;
mod text;
mod wheels;
mod zips;
