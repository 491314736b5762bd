//! Hosts that share an S3 bucket.

pub mod balanced;
pub mod bucket;
pub mod hosts;
pub mod seaweed;
