//! The fields of Lambda's `LoggingConfig` that have an effect in fcfaas.

use fcfaas_protocol::LogSettings;
use serde::Deserialize;
use serde_json::Value;

use crate::error::Rejected;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Level {
    Trace,
    Debug,
    Info,
    #[serde(alias = "WARNING")]
    Warn,
    Error,
    #[serde(alias = "CRITICAL")]
    Fatal,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
enum Format {
    #[default]
    Text,
    #[serde(rename = "JSON")]
    Json,
}

#[derive(Debug, Clone, Copy, Default, Deserialize)]
#[serde(default, rename_all = "PascalCase")]
pub struct Logging {
    log_format: Format,
    application_log_level: Option<Level>,
    system_log_level: Option<Level>,
}

impl Logging {
    pub fn check(config: &Value) -> Result<(), Rejected> {
        let wrong = |why| Rejected::because(format!("LoggingConfig is wrong: {why}"));
        let logging = Self::deserialize(config).map_err(|error| wrong(error.to_string()))?;
        let level = logging.application_log_level.or(logging.system_log_level);
        match level.is_some() && !logging.is_json() {
            true => Err(wrong("a log level needs the JSON format".to_owned())),
            false => Ok(()),
        }
    }

    pub fn is_json(self) -> bool {
        self.log_format == Format::Json
    }

    /// The lowest level of function output that is logged. `None` for text, which has no levels.
    pub fn application_level(self) -> Option<Level> {
        (self.is_json()).then(|| self.application_log_level.unwrap_or(Level::Info))
    }

    /// Whether the start and the report of each request are logged.
    pub fn has_request_records(self) -> bool {
        !self.is_json() || self.system_log_level.is_none_or(|it| it <= Level::Info)
    }

    pub fn for_runtime(self) -> LogSettings {
        LogSettings {
            is_json: self.is_json(),
            level: (self.application_level()).map(|it| format!("{it:?}").to_uppercase()),
        }
    }
}
