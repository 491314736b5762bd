//! Tags. Tags that begin `fcfaas:` are settings, so that any AWS client can set them.

use std::collections::BTreeMap;

use clap::ValueEnum;

use super::WorkflowRecord;
use crate::catalog::{Isolation, Settings};
use crate::error::Rejected;
use crate::require;
use crate::spelling::unknown_key;

pub type Tags = BTreeMap<String, String>;

const PREFIX: &str = "fcfaas:";
pub const NETWORK: &str = "fcfaas:network";
pub const VCPUS: &str = "fcfaas:vcpus";
/// The event format of function URLs. No other setting tag takes effect without a new init.
pub const PAYLOAD_FORMAT: &str = "fcfaas:payload-format";
/// What a mapping's function gets: a `batch` of messages, or each message's `body`.
pub const EVENT: &str = "fcfaas:event";
const MEMORY: &str = "fcfaas:memory";
const LANES: &str = "fcfaas:lanes";
pub const MAX_TAGS: usize = 50;

/// Applies a tag's value to the settings. `None` restores the default.
type Setter = fn(&mut Settings, Option<&str>) -> Result<(), Rejected>;

const SETTINGS: [(&str, Setter); 8] = [
    (NETWORK, |settings, value| {
        settings.network = (value.map(str::parse).transpose())
            .map_err(Rejected::because)?
            .unwrap_or_default();
        Ok(())
    }),
    ("fcfaas:isolation", |settings, value| {
        let parsed = value.map(|it| Isolation::from_str(it, true)).transpose();
        let parsed = parsed.map_err(|_| Rejected::because("write rewind, vm, caller or none"))?;
        settings.isolation = parsed.unwrap_or_default();
        Ok(())
    }),
    ("fcfaas:warmup", |settings, value| {
        settings.warmup = value.map(str::to_owned);
        Ok(())
    }),
    ("fcfaas:warmup-count", |settings, value| {
        number(value).map(|it| settings.warmup_count = it)
    }),
    ("fcfaas:max-age", |settings, value| {
        number(value).map(|it| settings.max_age_seconds = it)
    }),
    ("fcfaas:min-warm", |settings, value| {
        number(value).map(|it| settings.min_warm = it.unwrap_or(0))
    }),
    ("fcfaas:latency-target", |settings, value| {
        number(value).map(|it| settings.latency_target_ms = it)
    }),
    (VCPUS, |settings, value| {
        number(value).map(|it| settings.vcpus = it.unwrap_or(settings.lambdas_vcpus()))
    }),
];

fn wrong_tag(key: &str, why: &Rejected) -> Rejected {
    Rejected(format!("the tag {key} is wrong: {why}"))
}

fn number(value: Option<&str>) -> Result<Option<u32>, Rejected> {
    (value.map(str::parse).transpose()).map_err(|_| Rejected::because("write a whole number"))
}

pub fn is_setting(key: &str) -> bool {
    SETTINGS.iter().any(|(known, _)| *known == key)
}

/// Whether a tag's value disagrees with the setting that the tag controls.
pub fn contradicts(key: &str, value: &str, settings: &Settings) -> bool {
    let Some((_, set)) = SETTINGS.iter().find(|(known, _)| *known == key) else {
        return false;
    };
    let mut tagged = settings.clone();
    set(&mut tagged, Some(value.trim())).is_err() || tagged != *settings
}

/// Checks the `new` tags, and updates each setting whose tag differs between `old` and `new`.
pub fn apply(old: &Tags, new: &Tags, settings: &mut Settings) -> Result<(), Rejected> {
    require!(
        new.len() <= MAX_TAGS,
        "a function can have at most {MAX_TAGS} tags"
    );
    new.iter().try_for_each(|(key, value)| check(key, value))?;
    for (key, set) in SETTINGS {
        if old.get(key) != new.get(key) {
            let value = new.get(key).map(|value| value.trim());
            set(settings, value).map_err(|why| wrong_tag(key, &why))?;
        }
    }
    settings.validate()
}

/// Checks a workflow's tags, and updates each setting whose tag differs from `old`.
pub fn apply_to_workflow(old: &Tags, record: &mut WorkflowRecord) -> Result<(), Rejected> {
    for (key, value) in &record.tags {
        check_lengths(key, value)?;
        require!(
            !is_ours(key) || [LANES, MEMORY, VCPUS].contains(&key.as_str()),
            "{}",
            unknown_key(key, [LANES, MEMORY, VCPUS])
        );
    }
    let lanes = record.tags.get(LANES);
    if lanes != old.get(LANES) {
        let parsed = lanes.map(|it| it.parse()).transpose();
        record.lanes = parsed
            .map_err(|why| wrong_tag(LANES, &why))?
            .unwrap_or_default();
    }
    for (key, setting) in [(MEMORY, &mut record.memory_mb), (VCPUS, &mut record.vcpus)] {
        let value = record.tags.get(key);
        if value != old.get(key) {
            *setting =
                number(value.map(|value| value.trim())).map_err(|why| wrong_tag(key, &why))?;
        }
    }
    Ok(())
}

/// Checks the tags of a resource that has no settings among them.
pub fn check_plain(tags: &Tags) -> Result<(), Rejected> {
    require!(
        tags.len() <= MAX_TAGS,
        "a resource can have at most {MAX_TAGS} tags"
    );
    (tags.iter()).try_for_each(|(key, value)| check_lengths(key, value))
}

pub fn check_of_mapping(tags: &Tags) -> Result<(), Rejected> {
    check_plain(tags)?;
    for (key, value) in tags.iter().filter(|(key, _)| is_ours(key)) {
        require!(key == EVENT, "{}", unknown_key(key, [EVENT]));
        require!(
            ["batch", "body"].contains(&value.as_str()),
            "the tag {key} must be batch or body"
        );
    }
    Ok(())
}

pub fn is_ours(key: &str) -> bool {
    key.to_ascii_lowercase().starts_with(PREFIX)
}

pub fn check_lengths(key: &str, value: &str) -> Result<(), Rejected> {
    require!(
        (1..=128).contains(&key.chars().count()) && value.chars().count() <= 256,
        "a tag's key has from 1 to 128 characters, and its value at most 256"
    );
    Ok(())
}

fn check(key: &str, value: &str) -> Result<(), Rejected> {
    check_lengths(key, value)?;
    if key == PAYLOAD_FORMAT {
        require!(
            ["1.0", "2.0"].contains(&value),
            "the tag {key} must be 1.0 or 2.0"
        );
    } else if is_ours(key) && !is_setting(key) {
        let known = SETTINGS.iter().map(|(key, _)| *key);
        return Err(Rejected(unknown_key(key, known.chain([PAYLOAD_FORMAT]))));
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tags(key: &str, value: &str) -> Tags {
        Tags::from([(key.to_owned(), value.to_owned())])
    }

    #[test]
    fn a_tag_sets_and_its_removal_resets_only_its_own_setting() {
        let mut settings = Settings {
            min_warm: 2,
            ..Settings::default()
        };
        let none = tags("fcfaas:isolation", "none");
        apply(&Tags::new(), &none, &mut settings).unwrap();
        assert_eq!(
            (settings.isolation, settings.min_warm),
            (Isolation::None, 2)
        );
        apply(&none, &tags("team", "a"), &mut settings).unwrap();
        assert_eq!(
            (settings.isolation, settings.min_warm),
            (Isolation::Rewind, 2)
        );
    }

    #[test]
    fn a_wrong_tag_of_ours_is_explained() {
        for (key, value, explanation) in [
            ("fcfaas:isolaton", "vm", "`fcfaas:isolation`"),
            ("FCFAAS:Isolation", "vm", "`fcfaas:isolation`"),
            ("fcfaas:isolation", "full", "rewind, vm"),
            ("fcfaas:vcpus", "99", "vCPUs"),
            (PAYLOAD_FORMAT, "3", "1.0 or 2.0"),
        ] {
            let error = apply(&Tags::new(), &tags(key, value), &mut Settings::default());
            let message = format!("{:#}", error.unwrap_err());
            assert!(message.contains(explanation), "{message}");
        }
    }
}
