//! Which names a function's instances have resolved, by address.

use std::collections::HashMap;
use std::mem;
use std::net::Ipv4Addr;

const ADDRESSES_PER_GENERATION: usize = 2048;
const NAMES_PER_ADDRESS: usize = 8;

pub(crate) fn is_label(label: &[u8]) -> bool {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    (1..=63).contains(&label.len()) && label.iter().all(is_plain)
}

/// The names of each address. Two generations bound the size: an address is dropped once a whole
/// generation has passed without a look-up or a flow for it.
#[derive(Default)]
pub(crate) struct Names {
    recent: HashMap<Ipv4Addr, Vec<String>>,
    older: HashMap<Ipv4Addr, Vec<String>>,
}

impl Names {
    pub(crate) fn learn(&mut self, name: &str, address: Ipv4Addr) {
        let names = self.renew(address);
        names.retain(|known| known != name);
        names.truncate(NAMES_PER_ADDRESS - 1);
        names.insert(0, name.into());
    }

    /// The names that resolved to `address`, latest first.
    pub(crate) fn of(&mut self, address: Ipv4Addr) -> &[String] {
        if self.recent.contains_key(&address) || self.older.contains_key(&address) {
            self.renew(address)
        } else {
            &[]
        }
    }

    fn renew(&mut self, address: Ipv4Addr) -> &mut Vec<String> {
        let earlier = self.older.remove(&address).unwrap_or_default();
        if self.recent.len() >= ADDRESSES_PER_GENERATION && !self.recent.contains_key(&address) {
            self.older = mem::take(&mut self.recent);
        }
        self.recent.entry(address).or_insert(earlier)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_spares_the_address_in_use() {
        let (mut names, used) = (Names::default(), Ipv4Addr::new(10, 0, 0, 1));
        names.learn("db", used);
        for bits in 0..20_000 {
            names.learn("other", Ipv4Addr::from_bits(bits));
            assert_eq!(names.of(used), ["db"]);
        }
        assert!(names.recent.len() + names.older.len() <= 2 * ADDRESSES_PER_GENERATION);
    }
}
