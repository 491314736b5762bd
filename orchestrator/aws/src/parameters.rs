//! A task's parameters, with the changes that Step Functions makes before it sends them.

use std::collections::BTreeMap;

use fcfaas_workflow::Failure;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

/// The members of a JSON object. Each keeps its text, and so its numbers' digits and its order.
#[derive(Debug, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Parameters(BTreeMap<String, Box<RawValue>>);

pub fn invalid(cause: &str) -> Failure {
    Failure::new(Some("States.Runtime"), Some(cause))
}

impl Parameters {
    /// Fails unless `json` is an object.
    pub fn parse(json: &str) -> Result<Self, Failure> {
        serde_json::from_str(json).map_err(|_| invalid("The task's parameters must be an object."))
    }

    /// One parameter. Null counts as absent.
    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, Failure> {
        let read = serde_json::from_str(self.0.get(name).map_or("null", |it| it.get()));
        read.map_err(|error| invalid(&format!("The parameter {name} is not valid: {error}")))
    }

    /// Replaces a parameter that is JSON other than a string by a string of that JSON.
    pub fn stringify(&mut self, name: &str) {
        let json = self.0.get(name).map(|it| it.get().to_owned());
        if let Some(json) = json.filter(|it| !it.starts_with('"') && it != "null") {
            self.set(name, &json);
        }
    }

    /// Makes each event's `Detail` a string, and adds `arns` to its `Resources`.
    pub(crate) fn complete_entries(&mut self, arns: &[String]) -> Result<(), Failure> {
        let mut entries: Vec<Self> = self.get("Entries")?.unwrap_or_default();
        for entry in &mut entries {
            entry.stringify("Detail");
            let own: Vec<String> = entry.get("Resources")?.unwrap_or_default();
            entry.set("Resources", &[&own, arns].concat());
            // The service takes only seconds, while a definition mostly has a timestamp's text.
            let time = entry.get::<String>("Time").ok().flatten();
            if let Some(time) = time.and_then(|it| it.parse::<jiff::Timestamp>().ok()) {
                entry.set("Time", &time.as_second());
            }
        }
        self.set("Entries", &entries);
        Ok(())
    }

    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }

    fn set(&mut self, name: &str, value: &impl Serialize) {
        (self.0).insert(name.to_owned(), to_raw_value(value).unwrap_or_default());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_events_detail_keeps_its_order_and_digits() {
        let given = r#"{"Entries": [{"Detail": {"b":1.10,"a":2}, "Resources": ["own"], "Time": "1970-01-01T00:01:00Z"}, {"Detail": "{}"}]}"#;
        let mut parameters = Parameters::parse(given).unwrap();
        parameters.complete_entries(&["added".into()]).unwrap();
        let sent = r#"{"Entries":[{"Detail":"{\"b\":1.10,\"a\":2}","Resources":["own","added"],"Time":60},{"Detail":"{}","Resources":["added"]}]}"#;
        assert_eq!(parameters.to_json(), sent);
        let mut wrong = Parameters::parse(r#"{"Entries": 1}"#).unwrap();
        assert!(wrong.complete_entries(&[]).is_err());
    }
}
