//! The packets of MySQL's protocol, as far as the gate reads or writes them.

use std::io;

use bytes::Buf;

/// A payload of this length goes on in the next packet.
pub const FULL_PACKET: usize = 0xff_ffff;

pub const QUIT: u8 = 0x01;
pub const USE: u8 = 0x02;
pub const QUERY: u8 = 0x03;
pub const LIST_FIELDS: u8 = 0x04;
pub const STATISTICS: u8 = 0x09;
pub const PING: u8 = 0x0e;
pub const PREPARE: u8 = 0x16;
pub const EXECUTE: u8 = 0x17;
pub const LONG_DATA: u8 = 0x18;
pub const CLOSE: u8 = 0x19;
pub const RESET_STATEMENT: u8 = 0x1a;
pub const SET_OPTION: u8 = 0x1b;
pub const FETCH: u8 = 0x1c;
pub const RESET: u8 = 0x1f;

pub const OK: u8 = 0x00;
pub const MORE_DATA: u8 = 0x01;
pub const LOCAL_FILE: u8 = 0xfb;
/// During a login it asks for another plug-in.
pub const EOF: u8 = 0xfe;
pub const ERROR: u8 = 0xff;

pub const WITH_DATABASE: u32 = 1 << 3;
pub const TLS: u32 = 1 << 11;
const PROTOCOL_41: u32 = 1 << 9;
const SECURE_CONNECTION: u32 = 1 << 15;
const PLUGIN_AUTH: u32 = 1 << 19;
const ATTRIBUTES: u32 = 1 << 20;
const LONG_AUTH_DATA: u32 = 1 << 21;
const REQUIRED: u32 = PROTOCOL_41 | SECURE_CONNECTION | PLUGIN_AUTH;
/// The capabilities that the gate can follow. It leaves out compression, attributes of queries, and each other form
/// of a result set.
const FOLLOWED: u32 = ((1 << 24) - 1) & !(1 << 5);

pub const IN_TRANSACTION: u16 = 1;
const MORE_RESULTS: u16 = 1 << 3;
const HAS_CURSOR: u16 = 1 << 6;

/// All that a client keeps of a message.
const MAX_ERROR: usize = 511;
/// The server's own for a missing privilege.
const ACCESS_DENIED: u16 = 1227;

pub fn broken(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

/// With the number that the next packet has.
pub fn packets(mut number: u8, payload: &[u8]) -> (Vec<u8>, u8) {
    let mut bytes = Vec::with_capacity(payload.len() + 4);
    for part in payload.chunks(FULL_PACKET).chain(payload.len().is_multiple_of(FULL_PACKET).then_some(&[][..])) {
        bytes.extend((part.len() as u32 | u32::from(number) << 24).to_le_bytes());
        bytes.extend_from_slice(part);
        number = number.wrapping_add(1);
    }
    (bytes, number)
}

/// The payload's length, and the packet's number.
pub fn header(bytes: &[u8]) -> Option<(usize, u8)> {
    let [low, middle, high, number] = *bytes.first_chunk()?;
    Some((u32::from_le_bytes([low, middle, high, 0]) as usize, number))
}

/// A client that has not been greeted takes no SQL state.
pub fn error(text: &str, is_greeted: bool) -> Vec<u8> {
    // The rule's name says as much as its reason, and the next step must fit.
    let lines = text.lines().filter(|line| text.len() <= MAX_ERROR || !line.starts_with("Why: "));
    let state: &[u8] = if is_greeted { b"#42000" } else { b"" };
    [&[ERROR][..], &ACCESS_DENIED.to_le_bytes(), state, Vec::from_iter(lines).join("\n").as_bytes()].concat()
}

pub fn text_of_error(payload: &[u8]) -> String {
    let rest = payload.get(3..).unwrap_or_default();
    String::from_utf8_lossy(rest.strip_prefix(b"#").and_then(|rest| rest.get(5..)).unwrap_or(rest)).into()
}

/// Takes a string with a NUL after it off the front. At the very end the NUL may be missing.
pub fn string<'b>(bytes: &mut &'b [u8]) -> &'b [u8] {
    let text = bytes.split(|byte| *byte == 0).next().unwrap_or_default();
    *bytes = bytes.get(text.len() + 1..).unwrap_or_default();
    text
}

fn number(bytes: &mut &[u8]) -> Option<u64> {
    match bytes.try_get_u8().ok()? {
        0xfc => bytes.try_get_uint_le(2).ok(),
        0xfd => bytes.try_get_uint_le(3).ok(),
        0xfe => bytes.try_get_u64_le().ok(),
        small => Some(small.into()),
    }
}

/// Takes a string that follows its length off the front. NULL is an empty one.
pub fn counted<'b>(bytes: &mut &'b [u8]) -> Option<&'b [u8]> {
    let (is_null, length) = (bytes.first() == Some(&0xfb), number(bytes)?);
    bytes.split_off(..if is_null { 0 } else { usize::try_from(length).ok()? })
}

fn with_length(bytes: &[u8]) -> Vec<u8> {
    match u8::try_from(bytes.len()).ok().filter(|length| *length < 0xfb) {
        Some(length) => [&[length], bytes].concat(),
        None => [&[0xfd], &(bytes.len() as u32).to_le_bytes()[..3], bytes].concat(),
    }
}

#[derive(Clone)]
pub struct Greeting {
    pub version: Vec<u8>,
    pub connection: u32,
    pub nonce: Vec<u8>,
    pub capabilities: u32,
    pub collation: u8,
    pub status: u16,
    pub plugin: Vec<u8>,
}

impl Greeting {
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let mut rest = payload.strip_prefix(&[10])?;
        let (version, connection) = (string(&mut rest).into(), rest.try_get_u32_le().ok()?);
        let start = &rest.split_off(..9)?[..8];
        let (low, collation) = (rest.try_get_u16_le().ok()?, rest.try_get_u8().ok()?);
        let (status, high) = (rest.try_get_u16_le().ok()?, rest.try_get_u16_le().ok()?);
        let length = usize::from(*rest.split_off(..11)?.first()?).max(21) - 8;
        let nonce = [start, rest.split_off(..length)?.get(..12)?].concat();
        let capabilities = (u32::from(high) << 16 | u32::from(low)) & FOLLOWED;
        let greeting =
            Self { version, connection, nonce, capabilities, collation, status, plugin: string(&mut rest).into() };
        (capabilities & REQUIRED == REQUIRED).then_some(greeting)
    }

    pub fn payload(&self) -> Vec<u8> {
        let ([low, high], (start, end)) =
            ([0, 16].map(|shift| ((self.capabilities >> shift) as u16).to_le_bytes()), self.nonce.split_at(8));
        let head =
            [&[10][..], &self.version, &[0], &self.connection.to_le_bytes(), start, &[0], &low, &[self.collation]]
                .concat();
        [&head[..], &self.status.to_le_bytes(), &high, &[21], &[0; 10], end, &[0], &self.plugin, &[0]].concat()
    }
}

/// A client's answer to the greeting.
#[derive(Clone)]
pub struct Login {
    pub capabilities: u32,
    max_packet: u32,
    collation: u8,
    pub user: Vec<u8>,
    pub proof: Vec<u8>,
    pub database: Vec<u8>,
    pub plugin: Vec<u8>,
    attributes: Vec<u8>,
}

impl Login {
    /// The length of one that only asks for TLS.
    pub const HEAD: usize = 32;

    /// Of its capabilities, only those that were `offered` stay.
    pub fn parse(mut rest: &[u8], offered: u32) -> Option<Self> {
        let (capabilities, max_packet) = (rest.try_get_u32_le().ok()?, rest.try_get_u32_le().ok()?);
        let collation = *rest.split_off(..24)?.first()?;
        let has = |flag: u32| capabilities & flag == flag;
        let user = string(&mut rest).into();
        let proof = match has(LONG_AUTH_DATA) && offered & LONG_AUTH_DATA != 0 {
            true => counted(&mut rest)?,
            false => rest.try_get_u8().ok().and_then(|length| rest.split_off(..length.into()))?,
        };
        let mut text = |flag| if has(flag) { string(&mut rest).to_vec() } else { Vec::new() };
        let (database, plugin) = (text(WITH_DATABASE), text(PLUGIN_AUTH));
        let attributes = has(ATTRIBUTES).then(|| counted(&mut rest)).flatten().unwrap_or_default().into();
        let login = Self {
            capabilities: capabilities & offered,
            max_packet,
            collation,
            user,
            proof: proof.into(),
            database,
            plugin,
            attributes,
        };
        has(PROTOCOL_41 | SECURE_CONNECTION).then_some(login)
    }

    /// Sets the capabilities that the gate's own login needs.
    pub fn for_server(mut self, offered: u32, has_tls: bool, is_brokered: bool) -> Self {
        let own = if is_brokered { PLUGIN_AUTH | LONG_AUTH_DATA } else { 0 };
        self.capabilities = (self.capabilities & !TLS | own | if has_tls { TLS } else { 0 }) & offered;
        self
    }

    pub fn payload(&self) -> Vec<u8> {
        let has = |flag: u32| self.capabilities & flag != 0;
        let text = |flag, text: &[u8]| if has(flag) { [text, &[0]].concat() } else { Vec::new() };
        let proof = match has(LONG_AUTH_DATA) {
            true => with_length(&self.proof),
            false => [&[self.proof.len() as u8], &self.proof[..self.proof.len() % 256]].concat(),
        };
        let head = [&self.capabilities.to_le_bytes()[..], &self.max_packet.to_le_bytes(), &[self.collation], &[0; 23]]
            .concat();
        let attributes = if has(ATTRIBUTES) { with_length(&self.attributes) } else { Vec::new() };
        [
            head,
            [&self.user[..], &[0]].concat(),
            proof,
            text(WITH_DATABASE, &self.database),
            text(PLUGIN_AUTH, &self.plugin),
            attributes,
        ]
        .concat()
    }
}

/// How far the reply to one command has come.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reply {
    /// A result starts next.
    Result,
    Columns,
    Rows,
    /// One packet of any kind is all of it.
    Single,
    Prepared,
    /// Of a prepared statement: its id, and how many lists are still to end.
    Definitions(u32, u8),
    /// The server waits for a file of the client's.
    WantsFile,
    /// With the server's status if it gave one, and the id of the statement that it has prepared.
    Done {
        status: Option<u16>,
        statement: Option<u32>,
    },
    Failed,
}

impl Reply {
    /// It needs this much of each packet.
    pub const PEEK: usize = 24;

    /// `start` is that of a payload of this `length`, which continues no other.
    pub fn after(self, start: &[u8], length: usize) -> io::Result<Self> {
        let unreadable = || broken("the server's reply cannot be read");
        let done = |status: u16| {
            if status & MORE_RESULTS != 0 { Self::Result } else { Self::Done { status: Some(status), statement: None } }
        };
        let end = Some(start).filter(|_| start.first() == Some(&EOF) && length < 9);
        let end = end
            .map(|end| end.get(3..).and_then(|mut rest| rest.try_get_u16_le().ok()).ok_or_else(unreadable))
            .transpose()?;
        let prepared = |id, lists| {
            if lists == 0 { Self::Done { status: None, statement: Some(id) } } else { Self::Definitions(id, lists) }
        };
        Ok(match (self, start, end) {
            (_, [ERROR, ..], _) => Self::Failed,
            (Self::Single, ..) => Self::Done { status: None, statement: None },
            (Self::Result, [OK, rest @ ..], _) => {
                let mut rest = rest;
                let status = number(&mut rest).and_then(|_| number(&mut rest)).and_then(|_| rest.try_get_u16_le().ok());
                done(status.ok_or_else(unreadable)?)
            }
            (Self::Result, [LOCAL_FILE, ..], _) => Self::WantsFile,
            (Self::Result | Self::Rows, _, Some(status)) => done(status),
            (Self::Columns, _, Some(status)) if status & HAS_CURSOR != 0 => done(status),
            (Self::Columns, _, Some(_)) | (Self::Rows, ..) => Self::Rows,
            (Self::Result | Self::Columns, ..) => Self::Columns,
            (Self::Prepared, [OK, a, b, c, d, counts @ ..], _) if counts.len() >= 4 => prepared(
                u32::from_le_bytes([*a, *b, *c, *d]),
                counts[..4].chunks(2).filter(|count| *count != [0, 0]).count() as u8,
            ),
            (Self::Definitions(id, lists), _, Some(_)) => prepared(id, lists - 1),
            (Self::Definitions(..), ..) => self,
            _ => return Err(unreadable()),
        })
    }

    pub fn goes_on(self) -> bool {
        !matches!(self, Self::WantsFile | Self::Done { .. } | Self::Failed)
    }
}
