//! Finds the TLS hello at the start of a tunnel, as the most tolerant server would.
//!
//! Servers differ in the record versions that they accept, and some skip alerts and empty records before a hello.
//! Nothing is held back here: a server cannot act on a hello before its last byte, and that is judged first.

use rustls::server::Acceptor;

use crate::MAX_HEAD;
use crate::protocols::TLS_HANDSHAKE;

const RECORD_TYPES: std::ops::RangeInclusive<u8> = 0x14..=0x18;
const CLIENT_HELLO: u8 = 1;
const MAX_RECORD: usize = 1 << 14;

/// The start of PostgreSQL's request for encryption, which has three more bytes. A hello follows it.
const POSTGRES_REQUEST: [u8; 5] = [0, 0, 0, 8, 4];

#[derive(Debug, PartialEq)]
pub enum StreamStart {
    NotTls,
    Hello { server_name: Option<String> },
    Unreadable,
}

#[derive(Default)]
pub struct HelloScanner {
    record_header: Vec<u8>,
    /// How much of the present record is yet to come.
    remaining: usize,
    is_handshake: bool,
    message: Vec<u8>,
}

impl HelloScanner {
    /// `None` until it can tell.
    pub fn feed(&mut self, bytes: &[u8]) -> Option<StreamStart> {
        bytes.iter().find_map(|&byte| if self.remaining == 0 { self.in_header(byte) } else { self.in_record(byte) })
    }

    fn in_header(&mut self, byte: u8) -> Option<StreamStart> {
        self.record_header.push(byte);
        let is_postgres = self.message.is_empty() && POSTGRES_REQUEST.starts_with(&self.record_header);
        if !is_postgres && !RECORD_TYPES.contains(&self.record_header[0]) {
            return Some(if self.message.is_empty() { StreamStart::NotTls } else { StreamStart::Unreadable });
        }
        if let [kind, _, _, high, low] = self.record_header[..] {
            self.remaining = if is_postgres { 3 } else { u16::from_be_bytes([high, low]).into() };
            self.is_handshake = kind == TLS_HANDSHAKE;
            self.record_header.clear();
        }
        None
    }

    fn in_record(&mut self, byte: u8) -> Option<StreamStart> {
        self.remaining -= 1;
        // Some servers skip a HelloRequest, which is all zeros.
        if !self.is_handshake || (self.message.is_empty() && byte == 0) {
            return None;
        }
        self.message.push(byte);
        match self.message[..] {
            [kind] if kind != CLIENT_HELLO => Some(StreamStart::NotTls),
            [_, high, middle, low, ref body @ ..] => match u32::from_be_bytes([0, high, middle, low]) as usize {
                length if length > MAX_HEAD => Some(StreamStart::Unreadable),
                length => (body.len() == length).then(|| parse(&self.message).unwrap_or(StreamStart::Unreadable)),
            },
            _ => None,
        }
    }
}

fn parse(hello: &[u8]) -> Option<StreamStart> {
    let mut acceptor = Acceptor::default();
    for fragment in hello.chunks(MAX_RECORD) {
        let record = [&[TLS_HANDSHAKE, 3, 1][..], &(fragment.len() as u16).to_be_bytes(), fragment].concat();
        let mut unread = &record[..];
        while !unread.is_empty() {
            acceptor.read_tls(&mut unread).ok().filter(|&count| count > 0)?;
            if let Some(accepted) = acceptor.accept().ok()? {
                return Some(StreamStart::Hello {
                    server_name: accepted.client_hello().server_name().map(str::to_owned),
                });
            }
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use rustls::{ClientConfig, ClientConnection, RootCertStore};

    use super::*;

    /// Its list of protocols makes it span several records.
    fn hello(protocols: usize) -> Vec<u8> {
        let config = ClientConfig::builder_with_provider(net::crypto_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let mut config = config.with_root_certificates(RootCertStore::empty()).with_no_client_auth();
        config.alpn_protocols = vec![vec![b'p'; 200]; protocols];
        let mut records = Vec::new();
        let mut client = ClientConnection::new(Arc::new(config), "a.test".try_into().unwrap()).unwrap();
        client.write_tls(&mut records).unwrap();
        records.chunks(5 + MAX_RECORD).flat_map(|record| &record[5..]).copied().collect()
    }

    #[test]
    fn the_name_is_known_at_the_hello_s_last_byte_in_any_framing() {
        let random = &mut fastrand::Rng::with_seed(1);
        for hello in [hello(0), hello(100)].iter().cycle().take(40) {
            let (mut rest, mut stream) = (&hello[..], Vec::new());
            while !rest.is_empty() {
                if random.u8(..4) == 0 {
                    stream.extend([0x15, 3, 3, 0, 2, 1, 90]);
                }
                let fragment = rest.split_off(..random.usize(..=rest.len().min(600))).unwrap();
                stream.extend([TLS_HANDSHAKE, random.u8(..), random.u8(..)]);
                stream.extend((fragment.len() as u16).to_be_bytes());
                stream.extend(fragment);
            }
            let (mut scanner, (most, last)) = (HelloScanner::default(), stream.split_at(stream.len() - 1));
            assert_eq!(most.chunks(random.usize(1..50)).find_map(|piece| scanner.feed(piece)), None);
            assert_eq!(scanner.feed(last), Some(StreamStart::Hello { server_name: Some("a.test".into()) }));
        }
    }

    #[test]
    fn what_starts_as_a_hello_must_be_one() {
        let start = |bytes: &[u8]| HelloScanner::default().feed(bytes);
        assert_eq!(start(b"\x16\x03\x01\x00\x05\x01\x00\x00\x01x"), Some(StreamStart::Unreadable));
        assert_eq!(start(b"\x16\x03\x01\x00\x04\x01\x02\x00\x00"), Some(StreamStart::Unreadable));
        assert_eq!(start(b"\x16\x03\x01\x00\x01\x01G"), Some(StreamStart::Unreadable));
        assert_eq!(start(b"\x16\x03\x01\x00\x09\x00\x00\x00\x00\x01\x00\x00\x01x"), Some(StreamStart::Unreadable));
        assert_eq!(start(b"\x16\x03\x00\x00\x07\x00\x00\x00\x00\x00\x00\x00\xdd"), Some(StreamStart::NotTls));
        assert_eq!(start(b"GET"), Some(StreamStart::NotTls));
    }
}
