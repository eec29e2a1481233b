//! Resolves a name once, and dials only the addresses that were checked.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use net::{DialError, with_dial_timeout};
use profiles::{Address, HostName, Hosts};
use tokio::net::{TcpStream, lookup_host};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::address::{is_network, is_public};

/// How long one address has before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct DialTarget<'a> {
    pub host: &'a HostName,
    pub port: u16,
    pub address: Option<Address>,
    /// Which of the addresses that the name resolves to may be dialled.
    pub admits: fn(IpAddr) -> bool,
}

impl<'a> DialTarget<'a> {
    pub fn permitted(hosts: &Hosts, host: &'a HostName, port: u16) -> Result<Self, DialError> {
        let Some((_, entry)) = hosts.find(host, port) else {
            // A reviewer can open a host that is not listed, but only a profile can open a private address.
            let literal = host.ip().or(host.is_loopback().then_some(Ipv4Addr::LOCALHOST.into()));
            let public = Self { host, port, address: None, admits: is_public };
            return literal.filter(|ip| !is_public(*ip)).map_or(Ok(public), |ip| Err(DialError::Private(ip)));
        };
        Ok(Self { host, port, address: entry.address, admits: if entry.private { is_network } else { is_public } })
    }

    /// The profile or the user's SSH config names it, and no session does. So it need not be listed, and may be private.
    pub fn configured(hosts: &Hosts, host: &'a HostName, port: u16) -> Self {
        Self { host, port, address: hosts.find(host, port).and_then(|(_, entry)| entry.address), admits: |_| true }
    }

    /// What a parent proxy is asked for: the name, unless the profile gives an address.
    pub fn for_proxy(&self) -> (HostName, u16) {
        let given = |Address { ip, port }| (HostName::from(ip), port.unwrap_or(self.port));
        self.address.map_or_else(|| (self.host.clone(), self.port), given)
    }

    pub async fn dial(&self) -> Result<TcpStream, DialError> {
        let stream = with_dial_timeout(async { first_to_answer(self.addresses().await?).await }).await?;
        stream.set_nodelay(true).map_err(|error| DialError::Connect(error.to_string()))?;
        Ok(stream)
    }

    async fn addresses(&self) -> Result<Vec<SocketAddr>, DialError> {
        // A host that is listed by its address has that address given by the profile too.
        if let Some(Address { ip, port }) = self.address.or(self.host.ip().map(|ip| Address { ip, port: None })) {
            return Ok(vec![SocketAddr::new(ip, port.unwrap_or(self.port))]);
        }
        if self.host.is_loopback() {
            return Ok(vec![(Ipv4Addr::LOCALHOST, self.port).into(), (Ipv6Addr::LOCALHOST, self.port).into()]);
        }
        let found = lookup_host((self.host.as_str(), self.port)).await;
        let found = found.map_err(|error| DialError::Resolve(error.to_string()))?;
        let (usable, private): (Vec<_>, Vec<_>) = found.partition(|address| (self.admits)(address.ip()));
        match private.first() {
            Some(address) if usable.is_empty() => Err(DialError::Private(address.ip())),
            _ => Ok(usable),
        }
    }
}

/// Its address on a private network, if the name leads only to such. It blocks.
pub fn private_address_of(name: &HostName) -> Option<IpAddr> {
    let found = Vec::from_iter((name.as_str(), 0).to_socket_addrs().ok()?.map(|address| address.ip()));
    found.iter().copied().find(|ip| is_network(*ip)).filter(|_| !found.iter().copied().any(is_public))
}

/// For a name that another program is to dial: any of its addresses that is not public. It blocks.
pub fn unpublic_address_of(name: &HostName, admits_private: bool) -> Option<IpAddr> {
    let mut found = (name.as_str(), 0).to_socket_addrs().ok()?.map(|address| address.ip());
    found.find(|ip| !(is_public(*ip) || (admits_private && is_network(*ip))))
}

async fn first_to_answer(addresses: Vec<SocketAddr>) -> Result<TcpStream, DialError> {
    let (mut waiting, mut attempts) = (addresses.into_iter(), JoinSet::new());
    let mut last_failure = "it has no address".to_owned();
    loop {
        if let Some(address) = waiting.next() {
            attempts
                .spawn(async move { TcpStream::connect(address).await.map_err(|error| format!("{address}: {error}")) });
        }
        match timeout(HEAD_START, attempts.join_next()).await {
            Ok(Some(Ok(Ok(stream)))) => return Ok(stream),
            Ok(Some(Ok(Err(failure)))) => last_failure = failure,
            Ok(None) => return Err(DialError::Connect(last_failure)),
            Ok(Some(Err(_))) | Err(_) => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_approval_opens_no_private_address() {
        let opens = |name: &str| DialTarget::permitted(&Hosts::default(), &name.parse().unwrap(), 443).is_ok();
        assert_eq!(
            ["localhost", "127.0.0.1", "169.254.169.254", "10.0.0.1", "a.test"].map(opens),
            [false, false, false, false, true]
        );
    }
}
