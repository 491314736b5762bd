//! The part of a function's settings that its runtime reads as it starts.
//!
//! Functions that agree on that part can begin in clones of one guest, whose runtime has started
//! and waits for its function.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::{FunctionSpec, LogSettings, Runtime};

/// The variables that the agent, the loader, libc, Python or the launcher reads to start a runtime.
const NAMES: &[&str] = &[
    "AWS_ACCESS_KEY_ID",
    "AWS_LAMBDA_EXEC_WRAPPER",
    "AWS_LAMBDA_INITIALIZATION_TYPE",
    "AWS_LAMBDA_LOG_FORMAT",
    "AWS_LAMBDA_RUNTIME_API",
    "GCONV_PATH",
    "GLIBC_TUNABLES",
    "HOME",
    "LANG",
    "LANGUAGE",
    "LOCPATH",
    "NLSPATH",
    "PATH",
    "SETUPTOOLS_USE_DISTUTILS",
    "TZ",
    "TZDIR",
];
const PREFIXES: &[&str] = &[
    "LC_",
    "LD_",
    "MALLOC_",
    "MIMALLOC_",
    "PYTHON",
    "_PYTHON",
    "__PYVENV",
];

/// Whether a runtime must have this variable from its start.
pub fn is_read_at_start(name: &str) -> bool {
    NAMES.contains(&name) || PREFIXES.iter().any(|it| name.starts_with(it))
}

impl FunctionSpec {
    /// These settings without anything that tells one function from another. `None` if the
    /// function's runtime must be started for it alone.
    pub fn anonymous(&self) -> Option<Self> {
        let is_usual = self.container.is_none()
            && self.launcher() == Runtime::Python3
            && self.is_cloned
            && self.sharing.is_none()
            && !self.env.keys().any(|name| is_read_at_start(name));
        is_usual.then(|| Self {
            name: String::new(),
            version: String::new(),
            arn: String::new(),
            region: String::new(),
            handler: String::new(),
            env: BTreeMap::new(),
            timeout: Duration::ZERO,
            warmup: None,
            is_groundhog_baseline: false,
            logging: LogSettings {
                is_json: self.logging.is_json,
                level: None,
            },
            runtime: self.runtime,
            container: None,
            memory_mib: self.memory_mib,
            tmp_mib: self.tmp_mib,
            init_timeout: self.init_timeout,
            checkpoint: self.checkpoint,
            is_cloned: true,
            snap_start: self.snap_start,
            sharing: None,
            has_network: self.has_network,
        })
    }

    /// Whether these settings came from [`Self::anonymous`].
    pub fn is_anonymous(&self) -> bool {
        self.name.is_empty()
    }
}
