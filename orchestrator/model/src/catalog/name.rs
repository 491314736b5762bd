//! Names, ARNs and qualifiers. An ARN's partition, region and account are ignored.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::ACCOUNT;
use crate::error::{NotFound, Rejected};
use crate::require;

pub const DEFAULT_REGION: &str = "us-east-1";
pub const LATEST: &str = "$LATEST";

pub const DEFAULT_TENANT: &str = "default";
/// Stands for every tenant, in settings that are given by tenant.
pub const EVERY_TENANT: &str = "*";

/// The name of a function, layer or workflow. Each tenant has its own set of names.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", from = "String")]
pub struct Name {
    pub short: String,
    pub tenant: String,
}

impl Name {
    pub fn new(short: &str, tenant: &str) -> Self {
        let (short, tenant) = (short.to_owned(), tenant.to_owned());
        Self { short, tenant }
    }
}

/// `NAME+TENANT`, or `NAME` alone for the default tenant. The store uses this form as its key.
impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.tenant.as_str() {
            DEFAULT_TENANT => f.write_str(&self.short),
            tenant => write!(f, "{}+{tenant}", self.short),
        }
    }
}

impl NotFound {
    pub fn named(name: &Name) -> Self {
        Self::function(&function_arn(DEFAULT_REGION, &name.short, None))
    }

    pub fn workflow(name: &Name) -> Self {
        Self(format!(
            "there is no workflow {}; `fcfaas workflow list` shows what is deployed",
            name.short
        ))
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.to_string()
    }
}

impl From<String> for Name {
    fn from(key: String) -> Self {
        let (short, tenant) = key.split_once('+').unwrap_or((&key, DEFAULT_TENANT));
        Self::new(short, tenant)
    }
}

/// A function as a client names it, before its tenant is resolved.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Reference<'a> {
    pub name: &'a str,
    pub tenant: Option<&'a str>,
    pub qualifier: Option<&'a str>,
}

impl<'a> Reference<'a> {
    /// Parses a name, or a whole or partial ARN. `beside` is a qualifier that was given separately.
    pub fn parse(text: &'a str, beside: Option<&'a str>) -> Result<Self, Rejected> {
        let split = |text: &'a str, mark| {
            text.split_once(mark)
                .map_or((text, None), |(a, b)| (a, Some(b)))
        };
        let qualified = text.split_once(":function:").map_or(text, |(_, rest)| rest);
        let (name, within) = split(qualified, ':');
        let (name, tenant) = split(name, '+');
        check_name_of("function", name)?;
        tenant.map_or(Ok(()), |it| check_name_of("tenant", it))?;
        require!(
            within
                .zip(beside)
                .is_none_or(|(within, beside)| within == beside),
            "the qualifier in the function's name does not match the one beside it"
        );
        let qualifier = within.or(beside);
        if let Some(qualifier) = qualifier.filter(|it| *it != LATEST) {
            check_word("version or alias", qualifier, 128)?;
        }
        Ok(Self {
            name,
            tenant,
            qualifier,
        })
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Target {
    pub name: Name,
    pub qualifier: Option<String>,
}

impl Target {
    pub fn qualifier_or_latest(&self) -> &str {
        self.qualifier.as_deref().unwrap_or(LATEST)
    }
}

pub fn function_arn(region: &str, name: &str, qualifier: Option<&str>) -> String {
    let arn = format!("arn:aws:lambda:{region}:{ACCOUNT}:function:{name}");
    qualifier
        .into_iter()
        .fold(arn, |arn, it| format!("{arn}:{it}"))
}

/// Parses `NAME`, `NAME:VERSION` or an ARN into a layer's name and optional version.
pub fn parse_layer(text: &str) -> Result<(&str, Option<u32>), Rejected> {
    let qualified = text.split_once(":layer:").map_or(text, |(_, rest)| rest);
    let numbered = qualified.split_once(':');
    let numbered = numbered.and_then(|(name, number)| Some((name, Some(number.parse().ok()?))));
    let (name, version) = numbered.unwrap_or((qualified, None));
    check_word("layer", name, 140)?;
    Ok((name, version))
}

/// Parses `NAME` or `NAME+TENANT` into a workflow's name and optional tenant.
pub fn parse_workflow(text: &str) -> Result<(&str, Option<&str>), Rejected> {
    let (name, tenant) = text.split_once('+').unzip();
    let name = name.unwrap_or(text);
    require!(
        !name.starts_with('.') && check_word("workflow", &name.replace('.', "_"), 80).is_ok(),
        "{name:?} cannot name a workflow; use at most 80 letters, digits, -, _ and inner dots"
    );
    (tenant.map_or(Ok(()), |it| check_name_of("tenant", it)))?;
    Ok((name, tenant))
}

pub fn check_name_of(kind: &str, name: &str) -> Result<(), Rejected> {
    check_word(kind, name, 64)
}

pub(super) fn check_word(kind: &str, name: &str, longest: usize) -> Result<(), Rejected> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    require!(
        (1..=longest).contains(&name.len()) && name.chars().all(is_plain),
        "{name:?} is not a valid {kind} name; use at most {longest} letters, digits, - and _"
    );
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_a_name_gives_the_same_target() {
        for (text, beside, qualifier) in [
            ("f", None, None),
            ("f", Some("live"), Some("live")),
            ("f:$LATEST", None, Some(LATEST)),
            ("123456789012:function:f:2", Some("2"), Some("2")),
            ("arn:aws-cn:lambda:cn-north-1:1:function:f", None, None),
        ] {
            let target = Reference::parse(text, beside).unwrap();
            assert_eq!((target.name, target.qualifier), ("f", qualifier));
        }
        for (text, beside) in [
            ("f:1", Some("2")),
            ("f:", None),
            ("../f", None),
            ("f:a:b", None),
        ] {
            assert!(Reference::parse(text, beside).is_err(), "{text}");
        }
    }
}
