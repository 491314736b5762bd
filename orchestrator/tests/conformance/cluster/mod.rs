//! Hosts that share an S3 bucket.

pub mod balanced;
pub mod bucket;
pub mod hosts;
pub mod index;
pub mod ledger;
pub mod limits;
mod line;
pub mod seaweed;
pub mod soak;
pub mod takeover;
