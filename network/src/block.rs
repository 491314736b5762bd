//! Ranges of addresses and of ports.

use std::fmt;
use std::net::Ipv4Addr;
use std::ops::RangeInclusive;
use std::str::FromStr;

use ipnet::Ipv4Net;

use crate::{ParseError, serde_as_string};

/// An IPv4 network, written `ADDRESS[/BITS]`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block(Ipv4Net);

impl Block {
    pub(crate) const ALL: Self = Self(Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 0));

    /// The network around `address` whose prefix has `bits`, which must be at most 32.
    pub(crate) fn new(address: Ipv4Addr, bits: u8) -> Self {
        Self(Ipv4Net::new_assert(address, bits).trunc())
    }

    pub(crate) fn contains(self, address: Ipv4Addr) -> bool {
        self.0.contains(&address)
    }

    pub(crate) fn covers(self, other: Self) -> bool {
        self.0.contains(&other.0)
    }

    /// A single address has no halves.
    pub(crate) fn halves(self) -> impl Iterator<Item = Self> {
        let halves = self.0.subnets(self.0.prefix_len() + 1);
        halves.into_iter().flatten().map(Self)
    }
}

impl FromStr for Block {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        // Not `Ipv4Net`'s parser, which rejects forms that stored records may have, such as `/008`.
        let (address, bits) = text.split_once('/').unwrap_or((text, "32"));
        match (address.parse(), bits.parse()) {
            (Ok(address), Ok(bits @ 0..=32)) => Ok(Self::new(address, bits)),
            _ => Err(ParseError::Block(text.into())),
        }
    }
}

impl fmt::Display for Block {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.prefix_len() {
            32 => write!(f, "{}", self.0.addr()),
            _ => write!(f, "{}", self.0),
        }
    }
}

serde_as_string!(Block);

/// TCP and UDP ports, written `all`, `PORT` or `PORT-PORT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ports {
    first: u16,
    last: u16,
}

impl Ports {
    pub(crate) const ALL: Self = Self {
        first: 0,
        last: u16::MAX,
    };

    pub(crate) fn only(port: u16) -> Self {
        Self {
            first: port,
            last: port,
        }
    }

    pub(crate) fn range(self) -> RangeInclusive<u16> {
        self.first..=self.last
    }
}

impl FromStr for Ports {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        if text == "all" {
            return Ok(Self::ALL);
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.parse(), last.parse()) {
            (Ok(first @ 1..), Ok(last)) if first <= last => Ok(Self { first, last }),
            _ => Err(ParseError::Ports(text.into())),
        }
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::ALL => f.write_str("all"),
            Self { first, last } if first == last => write!(f, "{first}"),
            Self { first, last } => write!(f, "{first}-{last}"),
        }
    }
}

serde_as_string!(Ports);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_keeps_its_accepted_and_written_forms() {
        for (text, written) in [
            ("10.1.2.3", "10.1.2.3"),
            ("10.1.2.3/32", "10.1.2.3"),
            ("10.1.2.3/008", "10.0.0.0/8"),
            ("10.1.2.3/+8", "10.0.0.0/8"),
            ("10.1.2.3/0", "0.0.0.0/0"),
        ] {
            assert_eq!(text.parse::<Block>().unwrap().to_string(), written);
        }
        for text in ["010.1.2.3/8", "10.1.2.3/33", "10.1.2.3/", "10.1.2/8"] {
            assert_eq!(text.parse::<Block>(), Err(ParseError::Block(text.into())));
        }
    }
}
