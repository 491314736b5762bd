//! Step Functions workflows.

pub mod apart;
pub mod api;
pub mod cli;
pub mod examples;
pub mod fanning;
pub mod steps;
pub mod tasks;
