//! Runs the requests of each function or workflow. It knows nothing of APIs or access control.
//!
//! A request goes from the [`scheduler`] to an [`instance`], and on to its [`guest`]. New instances
//! come from a [`deployment`], which has the [`builder`] make a snapshot from a guest that the
//! [`launcher`] started. The [`governor`] decides what is kept between requests, and the [`watcher`]
//! follows each guest's memory.

#![allow(missing_docs, reason = "only the orchestrator's own crates use this")]

pub mod answer;
pub mod builder;
pub mod deployment;
pub mod footprint;
pub mod governor;
pub mod guest;
pub mod health;
pub mod histogram;
pub mod hooks;
pub mod images;
pub mod instance;
pub mod instance_table;
pub mod launcher;
pub mod logs;
pub mod meters;
pub mod nesting;
pub mod network;
pub mod program;
pub mod request;
pub mod roles;
pub mod scheduler;
pub mod usage;
pub mod watched_file;
pub mod watcher;
pub mod workflow;
pub mod workload;
