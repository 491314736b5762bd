//! Step Functions workflows.

pub mod apart;
pub mod api;
pub mod cli;
pub mod clients;
pub mod examples;
pub mod fanning;
pub mod journal;
pub mod lanes;
pub mod standard;
pub mod steps;
pub mod tasks;
