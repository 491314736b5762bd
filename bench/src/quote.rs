//! The small Python function whose starts are timed.

use anyhow::Result;
use serde_json::json;

use crate::client::Deployed;
use crate::package;
use crate::rig::{Call, Rig};

pub(crate) const NAME: &str = "quote";

pub(crate) fn deploy(rig: &Rig, isolation: &str) -> Result<Deployed> {
    let source = ("app.py", include_str!("../workloads/python/quote.py"));
    rig.deploy(NAME, &package::zip(&[source], None)?, isolation)
}

pub(crate) fn call(seed: u64) -> Call {
    Call {
        function: NAME.to_owned(),
        event: json!({"seed": seed}),
        answer: (100 + seed % 100) * 3,
    }
}
