//! One line of a firewall.

use std::fmt;
use std::str::FromStr;

use fcfaas_protocol::network::HOST_NAME;
use serde::{Deserialize, Serialize};

use crate::{Block, ParseError, Ports, names, serde_as_string};

/// One line of a function's rules. The first that matches decides.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Rule {
    /// The verdict on a flow that matches.
    pub verdict: Verdict,
    /// The addresses that match.
    pub to: Target,
    /// The ports that match.
    pub ports: Ports,
    /// The reason, in a few words.
    pub why: String,
}

/// Whether a flow may proceed.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// The flow is carried.
    Allow,
    /// The flow is refused at once.
    Deny,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Allow => "allow",
            Self::Deny => "deny",
        })
    }
}

/// The addresses that a rule is about.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Target {
    /// `host`: any address of the host, and the alias of its loopback address.
    Host,
    /// The addresses of a network.
    Block(Block),
    /// The addresses that a name resolved to.
    Name(String),
    /// `*.DOMAIN`: the addresses that any name below the domain resolved to.
    Below(String),
}

impl Target {
    pub(crate) fn covers_name(&self, name: &str) -> bool {
        match self {
            Self::Name(exact) => exact == name,
            Self::Below(domain) => name
                .strip_suffix(domain)
                .is_some_and(|rest| rest.ends_with('.')),
            Self::Host | Self::Block(_) => false,
        }
    }
}

impl FromStr for Target {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let is_numeric = text.bytes().all(|it| it.is_ascii_digit() || it == b'.');
        if text.contains('/') || is_numeric {
            return text.parse().map(Self::Block);
        }
        let lower = text.strip_suffix('.').unwrap_or(text).to_ascii_lowercase();
        let is_name = |name: &str| name.split('.').map(str::as_bytes).all(names::is_label);
        match lower.strip_prefix("*.") {
            _ if lower == "host" || lower == HOST_NAME => Ok(Self::Host),
            Some(domain) if is_name(domain) => Ok(Self::Below(domain.into())),
            None if is_name(&lower) && lower.len() <= 253 => Ok(Self::Name(lower)),
            _ => Err(ParseError::Name(text.into())),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.write_str("host"),
            Self::Block(block) => block.fmt(f),
            Self::Name(name) => f.write_str(name),
            Self::Below(domain) => write!(f, "*.{domain}"),
        }
    }
}

serde_as_string!(Target);
