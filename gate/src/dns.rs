//! The stub resolver. It answers every name itself and asks nobody, so a lookup carries nothing out. Each name gets an
//! address that means nothing outside the session, and a connection to that address then tells the gate the name.

use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Mutex;
use std::time::Duration;

use net::lock;
use profiles::HostName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UdpSocket};

const TIME_TO_LIVE: u32 = 60;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);

// From RFC 1035, section 4.1.
const HEADER_LENGTH: usize = 12;
const IS_REPLY: u16 = 0x8000;
const OPCODE: u16 = 0x7800;
const RECURSION_DESIRED: u16 = 0x0100;
const RECURSION_AVAILABLE: u16 = 0x0080;
const NO_SUCH_NAME: u16 = 3;
const NOT_IMPLEMENTED: u16 = 4;
const TYPE_A: u16 = 1;
const CLASS_IN: u16 = 1;
/// A pointer to the name in the question.
const SAME_NAME: u16 = 0xc000 | HEADER_LENGTH as u16;

/// In 198.18.0.0/15, above the gate's own address.
const FIRST_ADDRESS: u32 = Ipv4Addr::new(198, 18, 1, 0).to_bits();

/// Past this the oldest address is reused. A client that kept it then meets the name check.
const MAX_NAMES: usize = 16_384;

#[derive(Default)]
pub struct Names {
    names: Vec<HostName>,
    places: HashMap<HostName, usize>,
    given: usize,
    pub containers: ipc::ContainerNames,
}

impl Names {
    pub fn address_of(&mut self, name: HostName) -> Ipv4Addr {
        let place = self.places.get(&name).copied().unwrap_or_else(|| self.add(name));
        Ipv4Addr::from_bits(FIRST_ADDRESS + place as u32)
    }

    /// A container finds its neighbours by their names, and nothing else by a name with no dot.
    fn address_for(&mut self, asker: Option<IpAddr>, name: HostName) -> Option<Ipv4Addr> {
        let Some(neighbours) =
            asker.and_then(|asker| if let IpAddr::V4(asker) = asker { self.containers.get(&asker) } else { None })
        else {
            return Some(self.address_of(name));
        };
        neighbours.get(name.as_str()).copied().or_else(|| name.as_str().contains('.').then(|| self.address_of(name)))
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

pub async fn serve_datagrams(names: &Mutex<Names>, socket: UdpSocket) {
    let mut query = [0; 1500];
    loop {
        match socket.recv_from(&mut query).await {
            Ok((length, asker)) => {
                if let Some(reply) = answer(names, Some(asker.ip()), &query[..length]) {
                    // The asker may have gone.
                    let _ = socket.send_to(&reply, asker).await;
                }
            }
            Err(_) => tokio::time::sleep(PAUSE_AFTER_ERROR).await,
        }
    }
}

pub async fn serve_stream(names: &Mutex<Names>, mut stream: TcpStream) -> io::Result<()> {
    loop {
        let mut query = vec![0; stream.read_u16().await?.into()];
        stream.read_exact(&mut query).await?;
        let reply = answer(names, None, &query).ok_or(io::ErrorKind::InvalidData)?;
        stream.write_all(&[&(reply.len() as u16).to_be_bytes(), &reply[..]].concat()).await?;
    }
}

/// `None` for what is no query.
fn answer(names: &Mutex<Names>, asker: Option<IpAddr>, query: &[u8]) -> Option<Vec<u8>> {
    let (header, body) = query.split_first_chunk::<HEADER_LENGTH>()?;
    let [id, flags, questions] = [0, 2, 4].map(|at| u16::from_be_bytes([header[at], header[at + 1]]));
    if flags & IS_REPLY != 0 {
        return None;
    }
    let reply = |code: u16, question: &[u8], record: &[u8]| {
        let flags = IS_REPLY | flags & (OPCODE | RECURSION_DESIRED) | RECURSION_AVAILABLE | code;
        let header = [id, flags, (!question.is_empty()).into(), (!record.is_empty()).into(), 0, 0];
        [header.map(u16::to_be_bytes).as_flattened(), question, record].concat()
    };
    if flags & OPCODE != 0 || questions != 1 {
        return Some(reply(NOT_IMPLEMENTED, &[], &[]));
    }
    let (labels, length) = labels(body)?;
    let question = body.get(..length + 4)?;
    Some(match host_name(&labels).and_then(|name| lock(names).address_for(asker, name)) {
        None => reply(NO_SUCH_NAME, question, &[]),
        Some(address) if question[length..length + 2] == TYPE_A.to_be_bytes() => {
            let start = [SAME_NAME, TYPE_A, CLASS_IN].map(u16::to_be_bytes);
            reply(
                0,
                question,
                &[start.as_flattened(), &TIME_TO_LIVE.to_be_bytes(), &[0, 4], &address.octets()].concat(),
            )
        }
        Some(_) => reply(0, question, &[]),
    })
}

/// Of the name at the start, with its length. The first name of a message has nothing to point back to.
fn labels(body: &[u8]) -> Option<(Vec<&[u8]>, usize)> {
    let mut labels = Vec::new();
    let mut at = 0;
    loop {
        match usize::from(*body.get(at).filter(|_| at < 255)?) {
            0 => return Some((labels, at + 1)),
            length @ 1..64 => {
                labels.push(body.get(at + 1..at + 1 + length)?);
                at += 1 + length;
            }
            _ => return None,
        }
    }
}

fn host_name(labels: &[&[u8]]) -> Option<HostName> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-_".contains(byte);
    labels.iter().all(|label| label.iter().all(is_plain)).then_some(())?;
    str::from_utf8(&labels.join(&b'.')).ok()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(name: &[u8], kind: u8) -> Vec<u8> {
        [&[0x12, 0x34, 1, 0, 0, 1, 0, 0, 0, 0, 0, 0], name, &[0, 0, kind, 0, 1]].concat()
    }

    #[test]
    fn a_host_gets_an_address_and_nothing_else_does() {
        let names = Mutex::default();
        let asked = query(b"\x03API\x04test", 1);
        let record = [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 198, 18, 1, 0];
        let expected = [&[0x12, 0x34, 0x81, 0x80, 0, 1, 0, 1, 0, 0, 0, 0], &asked[12..], &record].concat();
        assert_eq!(answer(&names, None, &asked), Some(expected));
        assert_eq!(lock(&names).name_of([198, 18, 1, 0].into()), Some("api.test".parse().unwrap()));

        let code_and_answers = |query: &[u8]| answer(&names, None, query).map(|reply| (reply[3] & 15, reply[7]));
        assert_eq!(code_and_answers(&query(b"\x03api\x04test", 28)), Some((0, 0)));
        assert_eq!(code_and_answers(&query(b"\x08api.test", 1)), Some((3, 0)));
        assert_eq!(code_and_answers(&query(b"\xc0\x0c", 1)), None);
        for length in 0..asked.len() {
            assert_eq!(answer(&names, None, &asked[..length]), None, "{length}");
        }
    }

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
