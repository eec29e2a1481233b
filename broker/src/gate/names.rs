//! Gives each name that the session looks up an address that means nothing outside it.

use std::collections::HashMap;
use std::net::{IpAddr, Ipv4Addr};

use profiles::HostName;

/// In 198.18.0.0/15, above the gate's own address.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();

/// Past this the oldest address is reused. A client that kept it then meets the name check.
const MAX_NAMES: usize = 16_384;

#[derive(Default)]
pub struct Names {
    names: Vec<HostName>,
    places: HashMap<HostName, usize>,
    given: usize,
}

impl Names {
    pub fn address_of(&mut self, name: HostName) -> Ipv4Addr {
        let place = self.places.get(&name).copied().unwrap_or_else(|| self.add(name));
        Ipv4Addr::from_bits(FIRST_ADDRESS + place as u32)
    }

    pub fn name_of(&self, address: IpAddr) -> Option<HostName> {
        let IpAddr::V4(address) = address else { return None };
        self.names.get(address.to_bits().checked_sub(FIRST_ADDRESS)? as usize).cloned()
    }

    fn add(&mut self, name: HostName) -> usize {
        let place = self.given % MAX_NAMES;
        self.given += 1;
        match self.names.get_mut(place) {
            Some(oldest) => drop(self.places.remove(&std::mem::replace(oldest, name.clone()))),
            None => self.names.push(name.clone()),
        }
        self.places.insert(name, place);
        place
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_of_names_stays_bounded_and_consistent() {
        let mut names = Names::default();
        for number in 0..MAX_NAMES * 2 + 5 {
            let name: HostName = format!("n{number}.test").parse().unwrap();
            let address = names.address_of(name.clone());
            assert_eq!(names.address_of(name.clone()), address);
            assert_eq!(names.name_of(address.into()), Some(name));
        }
        assert_eq!((names.names.len(), names.places.len()), (MAX_NAMES, MAX_NAMES));
    }
}
