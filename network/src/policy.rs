//! A function's network setting.

use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

use crate::error::{MAX_WORDS, ParseError};
use crate::{Block, Ports, Target, private, serde_as_string};

/// The destinations that a function may reach. With neither `open` nor a list, its network is off.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Policy {
    pub(crate) open: bool,
    pub(crate) listed: Vec<(Target, Ports)>,
}

impl Policy {
    /// Whether the function has no network at all.
    pub fn is_off(&self) -> bool {
        !self.open && self.listed.is_empty()
    }

    /// A copy of this policy without the `host:` entries that include a port which is not open.
    pub fn with_host_ports(&self, is_open: impl Fn(u16) -> bool) -> Self {
        let mut narrowed = self.clone();
        narrowed
            .listed
            .retain(|(to, ports)| *to != Target::Host || ports.range().all(&is_open));
        narrowed
    }

    /// A private network that the function names, and that is not all within `opened`.
    pub fn closed_network(&self, opened: &[Block]) -> Option<Block> {
        self.listed.iter().find_map(|(to, _)| match *to {
            Target::Block(block) if private::is_private(block) => {
                (!private::closed_parts(block, opened).is_empty()).then_some(block)
            }
            _ => None,
        })
    }

    /// The ports of the host that the function asks for.
    pub fn host_ports(&self) -> Vec<RangeInclusive<u16>> {
        let of_host = self.listed.iter().filter(|(to, _)| *to == Target::Host);
        of_host.map(|(_, ports)| ports.range()).collect()
    }
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            open: true,
            listed: Vec::new(),
        }
    }
}

impl FromStr for Policy {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let words = text.split(|c: char| c == ',' || c.is_whitespace());
        let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
        let mut policy = Self {
            open: false,
            listed: Vec::new(),
        };
        match words[..] {
            [] => return Err(ParseError::Empty),
            [word] if word.eq_ignore_ascii_case("off") => return Ok(policy),
            _ if words.len() > MAX_WORDS => return Err(ParseError::TooLong),
            _ => {}
        }
        for word in words {
            let (to, ports) = word.split_once(':').unwrap_or((word, "all"));
            match (to.parse()?, ports.parse()?) {
                (Target::Name(name), _) if name == "off" => return Err(ParseError::OffNotAlone),
                (Target::Name(name), Ports::ALL) if name == "open" => policy.open = true,
                (Target::Name(name), _) if name == "open" => return Err(ParseError::OpenWithPorts),
                (Target::Host, Ports::ALL) => return Err(ParseError::HostWithoutPorts),
                entry => policy.listed.push(entry),
            }
        }
        Ok(policy)
    }
}

impl fmt::Display for Policy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_off() {
            return f.pad("off");
        }
        let listed = self.listed.iter().map(|(to, ports)| match *ports {
            Ports::ALL => to.to_string(),
            ports => format!("{to}:{ports}"),
        });
        let open = self.open.then(|| "open".into());
        let words: Vec<_> = open.into_iter().chain(listed).collect();
        f.pad(&words.join(" "))
    }
}

serde_as_string!(Policy);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_closed_port_of_the_host_takes_its_word_along() {
        let policy: Policy = "open host:5432 host:5000-6000 a.b:22".parse().unwrap();
        let narrowed = policy.with_host_ports(|port| port == 5432);
        assert_eq!(narrowed.to_string(), "open host:5432 a.b:22");
    }

    #[test]
    fn a_private_network_must_be_wholly_opened() {
        let opened = ["10.1.0.0/24", "10.1.1.0/24"].map(|it| it.parse().unwrap());
        let closed = |text: &str| text.parse::<Policy>().unwrap().closed_network(&opened);
        assert_eq!(closed("open 10.1.0.0/23:80 0.0.0.0/0 8.8.8.8 a.b"), None);
        assert_eq!(closed("10.1.0.0/22"), "10.1.0.0/22".parse().ok());
    }

    #[test]
    fn a_setting_has_one_written_form() {
        let policy: Policy = "DB.example.com.:5432,host:1-9  10.1.2.3/8 *.a.b open"
            .parse()
            .unwrap();
        let json = r#""open db.example.com:5432 host:1-9 10.0.0.0/8 *.a.b""#;
        assert_eq!(serde_json::to_string(&policy).unwrap(), json);
        assert_eq!(serde_json::from_str::<Policy>(json).unwrap(), policy);
        assert_eq!(policy.host_ports(), [1..=9]);
        assert_eq!(Policy::default().to_string(), "open");
        assert!("off".parse::<Policy>().unwrap().is_off());
    }

    #[test]
    fn mistakes_are_refused() {
        let words =
            "host open:80 10.0.0 10.0.0.0/33 a:0 a:9-1 a: :80 * *. a.*.b a..b ::1 é off,a ,";
        for word in words.split(' ') {
            assert!(word.parse::<Policy>().is_err(), "{word}");
        }
    }
}
