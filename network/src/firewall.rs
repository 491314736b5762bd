//! A function's rules, and how a destination is judged by them.

use std::io;
use std::net::{Ipv4Addr, SocketAddrV4, UdpSocket};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use fcfaas_protocol::network::{API_PORT, GATEWAY, HOST};

use crate::names::Names;
use crate::resolver::{DNS_PORT, LookupShare, Resolver};
use crate::{Block, Policy, Ports, Rule, Target, Verdict, lock, private};

/// The prefix length of the network that holds the guest, the gateway and the host's alias.
const LINK_BITS: u8 = 29;
const PROTECTED: [(Ipv4Addr, u8, &str); 6] = [
    (Ipv4Addr::new(169, 254, 0, 0), 16, "link-local"),
    (
        Ipv4Addr::new(168, 63, 129, 16),
        32,
        "Azure's service for its VMs",
    ),
    (Ipv4Addr::UNSPECIFIED, 8, "this network"),
    (Ipv4Addr::LOCALHOST, 8, "loopback"),
    (Ipv4Addr::new(224, 0, 0, 0), 4, "multicast"),
    (Ipv4Addr::new(240, 0, 0, 0), 4, "reserved and broadcast"),
];
const NOT_LISTED: &str = "not on the function's allow-list";
const PRIVATE: &str = "private, and not on the function's allow-list";
const NOT_OPENED: &str = "private, and not in the operator's private_networks";
const NOT_A_HOST_WORD: &str = "the host, without host:PORT";
/// Keeps a flood of denied flows from becoming a flood of look-ups.
const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
/// The longest that a refresh may take, since every denial waits for one that is under way.
const REFRESH_TIMEOUT: Duration = Duration::from_secs(2);

/// The operator's limits, which no function's setting lifts.
#[derive(Debug, Clone, Default)]
pub struct Limits {
    /// Networks that no function may reach.
    pub denied: Vec<Block>,
    /// The only private networks that the function may name; `None` for any.
    pub private: Option<Vec<Block>>,
    /// The port that the daemon listens on, or 0 if there is none.
    pub api_port: u16,
    /// The tenant's share of the host's resolver.
    pub lookups: LookupShare,
}

/// One function's rules, shared by its instances.
pub struct Firewall {
    rules: Vec<Rule>,
    open: bool,
    pub(crate) lookups: LookupShare,
    names: Mutex<Names>,
    refreshed: tokio::sync::Mutex<Option<Instant>>,
}

impl Firewall {
    /// Builds the rules. The protections come first, so no policy overrides them.
    pub fn new(policy: &Policy, limits: &Limits) -> Arc<Self> {
        Arc::new(Self {
            rules: compile(policy, limits),
            open: policy.open,
            lookups: limits.lookups.clone(),
            names: Mutex::default(),
            refreshed: tokio::sync::Mutex::default(),
        })
    }

    /// The rules, in the order in which they are evaluated.
    pub fn rules(&self) -> Vec<Rule> {
        self.rules.clone()
    }

    pub(crate) fn may_resolve(&self, name: &str) -> bool {
        self.open || self.rules.iter().any(|rule| rule.to.covers_name(name))
    }

    pub(crate) fn learn(&self, name: &str, addresses: &[Ipv4Addr]) {
        let mut names = lock(&self.names);
        for address in addresses {
            names.learn(name, *address);
        }
    }

    /// Judges a destination, and resolves the listed names again before denying it as unlisted. The
    /// error is the reason for a denial, with the word that would lift it.
    pub(crate) async fn admit(&self, to: SocketAddrV4, resolver: &Resolver) -> Result<(), String> {
        let verdict = match self.judge(to) {
            Err(NOT_LISTED | PRIVATE) if self.exact_names().next().is_some() => {
                self.refresh(resolver).await;
                self.judge(to)
            }
            verdict => verdict,
        };
        verdict.map_err(|why| match why {
            NOT_LISTED | PRIVATE => format!("{why}; add {to} to --network"),
            NOT_OPENED => format!("{why}; have the operator open it, and add {to} to --network"),
            NOT_A_HOST_WORD => format!("{why}; add host:{} to --network", to.port()),
            _ => why.to_owned(),
        })
    }

    /// Judges a destination by the names resolved so far.
    pub(crate) fn judge(&self, to: SocketAddrV4) -> Result<(), &str> {
        let names = lock(&self.names).of(*to.ip()).to_vec();
        match first_match(&self.rules, to, &names, is_the_hosts) {
            Ok(Some(rule)) if rule.verdict == Verdict::Allow => Ok(()),
            Ok(Some(rule)) => Err(&rule.why),
            Ok(None) => Err(NOT_LISTED),
            Err(_) => Err("the host has no socket to spare"),
        }
    }

    fn exact_names(&self) -> impl Iterator<Item = &str> {
        self.rules.iter().filter_map(|rule| match &rule.to {
            Target::Name(name) => Some(name.as_str()),
            _ => None,
        })
    }

    /// Resolves the listed names, as a clone may use an address from before this daemon started.
    async fn refresh(&self, resolver: &Resolver) {
        let mut refreshed = self.refreshed.lock().await;
        if refreshed.is_some_and(|at| at.elapsed() < REFRESH_INTERVAL) {
            return;
        }
        // Set now too, as the caller may be cancelled before the look-ups end.
        *refreshed = Some(Instant::now());
        let resolve = async {
            for name in self.exact_names() {
                self.learn(name, &resolver.addresses(name).await.unwrap_or_default());
            }
        };
        let _ = tokio::time::timeout(REFRESH_TIMEOUT, resolve).await;
        *refreshed = Some(Instant::now());
    }
}

fn compile(policy: &Policy, limits: &Limits) -> Vec<Rule> {
    let rule = |verdict, to, ports, why: &str| Rule {
        verdict,
        to,
        ports,
        why: why.into(),
    };
    let deny = |block, why| rule(Verdict::Deny, Target::Block(block), Ports::ALL, why);
    let allow = |block, ports, why| rule(Verdict::Allow, Target::Block(block), ports, why);
    let service = |port, why| allow(Block::new(GATEWAY, 32), Ports::only(port), why);
    let deny_host = |ports, why| rule(Verdict::Deny, Target::Host, ports, why);
    if policy.is_off() {
        return vec![deny(Block::ALL, "the function's network is off")];
    }
    let (of_host, elsewhere): (Vec<_>, Vec<_>) = (policy.listed.iter().cloned())
        .map(|(to, ports)| rule(Verdict::Allow, to, ports, "on the function's allow-list"))
        .partition(|rule| rule.to == Target::Host);
    let is_public = |it: &Rule| matches!(it.to, Target::Block(it) if !private::is_private(it));
    let (public, names_and_private): (Vec<_>, Vec<_>) = elsewhere.into_iter().partition(is_public);

    let mut rules = vec![
        service(DNS_PORT, "DNS"),
        service(API_PORT, "calls to other functions"),
    ];
    rules.extend(PROTECTED.map(|(address, bits, why)| deny(Block::new(address, bits), why)));
    for block in &limits.denied {
        rules.push(deny(*block, "denied by the operator"));
    }
    if limits.api_port != 0 {
        rules.push(deny_host(Ports::only(limits.api_port), "the daemon's API"));
    }
    rules.extend(of_host);
    rules.push(deny_host(Ports::ALL, NOT_A_HOST_WORD));
    rules.push(deny(
        Block::new(GATEWAY, 24),
        "reserved, and the guest's own link",
    ));
    if let Some(opened) = &limits.private {
        let closed = private::ranges().map(|range| private::closed_parts(range, opened));
        rules.extend(closed.concat().into_iter().map(|it| deny(it, NOT_OPENED)));
    }
    rules.extend(names_and_private);
    rules.extend(private::ranges().map(|range| deny(range, PRIVATE)));
    rules.extend(public);
    rules.push(if policy.open {
        allow(Block::ALL, Ports::ALL, "the public internet is open")
    } else {
        deny(Block::ALL, NOT_LISTED)
    });
    rules
}

/// Asks `is_the_hosts` at most once, and not about an address that an earlier rule settles.
fn first_match<'a>(
    rules: &'a [Rule],
    to: SocketAddrV4,
    names: &[String],
    is_the_hosts: impl Fn(Ipv4Addr) -> io::Result<bool>,
) -> io::Result<Option<&'a Rule>> {
    let address = *to.ip();
    let is_on_link = Block::new(GATEWAY, LINK_BITS).contains(address);
    let mut of_host = is_on_link.then_some(address == HOST);
    let covers_port = |rule: &&Rule| rule.ports.range().contains(&to.port());
    for rule in rules.iter().filter(covers_port) {
        let matches = match &rule.to {
            Target::Block(block) => block.contains(address),
            Target::Host => *of_host.insert(of_host.map_or_else(|| is_the_hosts(address), Ok)?),
            named => names.iter().any(|name| named.covers_name(name)),
        };
        if matches {
            return Ok(Some(rule));
        }
    }
    Ok(None)
}

/// Whether the host has this address. The `connect` sends nothing; `bind` alone would not tell,
/// since `ip_nonlocal_bind` lets it take any address.
fn is_the_hosts(address: Ipv4Addr) -> io::Result<bool> {
    match UdpSocket::bind((address, 0)).and_then(|socket| socket.connect((address, 9))) {
        Ok(()) => Ok(true),
        Err(error) => match error.raw_os_error() {
            Some(libc::EADDRNOTAVAIL | libc::ENETUNREACH | libc::EINVAL) => Ok(false),
            _ => Err(error),
        },
    }
}

/// The address that the host's socket connects to, for a guest's destination.
pub(crate) fn on_the_host(to: SocketAddrV4) -> SocketAddrV4 {
    match *to.ip() {
        HOST => SocketAddrV4::new(Ipv4Addr::LOCALHOST, to.port()),
        _ => to,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rules(policy: &str) -> Vec<Rule> {
        rules_within(policy, None)
    }

    fn rules_within(policy: &str, private: Option<&[&str]>) -> Vec<Rule> {
        let limits = Limits {
            private: private.map(|all| all.iter().map(|it| it.parse().unwrap()).collect()),
            denied: vec!["10.9.0.0/16".parse().unwrap()],
            api_port: 9000,
            ..Limits::default()
        };
        Firewall::new(&policy.parse().unwrap(), &limits).rules()
    }

    /// Touches no socket. The host is 10.0.0.1, and every address is that of `db.example.com`.
    fn allows(policy: &str, to: &str) -> bool {
        allowed_by(rules(policy), to)
    }

    fn allowed_by(rules: Vec<Rule>, to: &str) -> bool {
        let names = ["db.example.com".into()];
        let is_the_hosts = |address| Ok(address == Ipv4Addr::new(10, 0, 0, 1));
        let rule = first_match(&rules, to.parse().unwrap(), &names, is_the_hosts);
        rule.unwrap().unwrap().verdict == Verdict::Allow
    }

    #[test]
    fn link_local_is_denied_ahead_of_all_but_the_gateways_services() {
        let rules = rules("open 169.254.0.0/16");
        let json = r#"{"verdict":"deny","to":"169.254.0.0/16","ports":"all","why":"link-local"}"#;
        assert_eq!(serde_json::to_string(&rules[2]).unwrap(), json);
        assert!(
            rules[..2]
                .iter()
                .all(|rule| rule.to.to_string() == "192.0.0.1")
        );
        let json = serde_json::to_string(&rules).unwrap();
        assert_eq!(serde_json::from_str::<Vec<Rule>>(&json).unwrap(), rules);
    }

    #[test]
    fn no_setting_lifts_a_protection() {
        let protected = "169.254.1.1:80 168.63.129.16:80 192.0.0.192:80 \
            0.0.0.0:80 127.0.0.1:80 192.0.0.1:80 192.0.0.4:80 \
            224.0.0.1:80 255.255.255.255:80 10.9.1.1:80 10.0.0.1:9000 192.0.0.3:9000";
        for to in protected.split(' ') {
            assert!(
                !allows("open 0.0.0.0/0 db.example.com host:1-65535", to),
                "{to}"
            );
        }
    }

    #[test]
    fn only_a_host_word_admits_the_host() {
        for to in ["10.0.0.1:5432", "192.0.0.3:5432"] {
            assert!(!allows("open 0.0.0.0/0 db.example.com host:80", to));
            assert!(allows("host:5432", to));
        }
    }

    #[test]
    fn open_and_wide_blocks_reach_only_the_public_internet() {
        let private = "10.1.0.1 100.127.0.1 172.31.255.255 192.168.0.1 198.19.0.1";
        let public = "9.255.255.255 11.0.0.0 100.128.0.1 172.32.0.1 203.0.113.1";
        for policy in ["open", "0.0.0.0/0", "0.0.0.0/1 128.0.0.0/1"] {
            let reaches = |address: &str| allows(policy, &format!("{address}:80"));
            assert!(public.split(' ').all(reaches), "{policy}");
            assert!(!private.split(' ').any(reaches), "{policy}");
        }
    }

    #[test]
    fn a_tenant_reaches_only_what_it_names_of_what_the_operator_opened() {
        let reaches = |policy, to| allowed_by(rules_within(policy, Some(&["10.1.2.0/24"])), to);
        for policy in ["10.0.0.0/8", "db.example.com"] {
            assert!(reaches(policy, "10.1.2.0:80") && reaches(policy, "10.1.2.255:80"));
            assert!(!reaches(policy, "10.1.1.255:80") && !reaches(policy, "10.1.3.0:80"));
        }
        assert!(!reaches("open", "10.1.2.3:80") && !reaches("db.example.com", "192.168.0.1:80"));
    }

    #[test]
    fn a_list_admits_what_it_names() {
        for policy in ["10.1.0.0/16", "10.1.0.1:1-80", "db.example.com:80", "*.com"] {
            assert!(allows(policy, "10.1.0.1:80"), "{policy}");
        }
        for policy in [
            "off",
            "10.1.0.1:81",
            "example.com",
            "*.db.example.com",
            "*.ample.com",
        ] {
            assert!(!allows(policy, "10.1.0.1:80"), "{policy}");
        }
        assert!(allows("host:1", "192.0.0.1:9001") && !allows("off", "192.0.0.1:9001"));
    }
}
