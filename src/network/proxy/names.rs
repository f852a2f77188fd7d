//! Which name a guest was given an address for.
//!
//! A name gets a made-up address where the proxy has to know it: to judge it, or to pass it on.

use std::collections::HashMap;
use std::net::Ipv4Addr;

use sha2::{Digest, Sha256};

use crate::protocol::gateway;

/// A guest decides how many there are. With this few, a free address is always near.
const MOST: usize = 16_384;

#[derive(Default)]
pub struct Names(HashMap<Ipv4Addr, String>);

pub fn is_made_up(address: Ipv4Addr) -> bool {
    address.octets()[..2] == gateway::ADDRESS.octets()[..2]
}

impl Names {
    pub fn of(&self, address: Ipv4Addr) -> Option<&str> {
        self.0.get(&address).map(String::as_str)
    }

    pub fn note(&mut self, address: Ipv4Addr, name: &str) {
        if self.0.len() >= MOST {
            self.0.clear();
        }
        self.0.insert(address, name.to_owned());
    }

    /// By hash, so that the next helper gives the same.
    pub fn make_up(&mut self, name: &str) -> Ipv4Addr {
        let ([a, b, ..], hash) = (gateway::ADDRESS.octets(), Sha256::digest(name));
        let slots = (0..=u16::MAX).map(|step| u16::from_be_bytes([hash[0], hash[1]]).wrapping_add(step).to_be_bytes());
        let mut addresses = slots.filter(|[c, _]| *c != 0).map(|[c, d]| Ipv4Addr::new(a, b, c, d));
        let address = addresses.find(|address| self.of(*address).is_none_or(|holder| holder == name));
        let address = address.expect("there are more addresses than names");
        self.note(address, name);
        address
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_names_share_an_address_and_a_flood_is_bounded() {
        let mut names = Names::default();
        let given = Vec::from_iter((0..2000).map(|number| names.make_up(&format!("{number}.test"))));
        for (number, address) in given.into_iter().enumerate() {
            assert!(is_made_up(address) && address != gateway::ADDRESS);
            assert_eq!(names.of(address), Some(&*format!("{number}.test")));
        }
        (0..70_000).for_each(|number| _ = names.make_up(&number.to_string()));
        assert!(names.0.len() <= MOST);
    }
}
