//! The messages of PostgreSQL's protocol, as far as the gate reads or writes them.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

pub const VERSION: u32 = 3 << 16;
pub const TLS_REQUEST: u32 = 80_877_103;
pub const GSS_REQUEST: u32 = 80_877_104;
pub const CANCEL_REQUEST: u32 = 80_877_102;

/// For all that is said before the first query.
pub const MAX_GREETING: usize = 10_000;

pub fn broken(problem: impl Into<String>) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem.into())
}

pub fn message(tag: u8, parts: &[&[u8]]) -> Vec<u8> {
    [&[tag][..], &untagged(parts)].concat()
}

pub fn query(sql: &str) -> Vec<u8> {
    message(b'Q', &[sql.as_bytes(), b"\0"])
}

pub fn untagged(parts: &[&[u8]]) -> Vec<u8> {
    let body = parts.concat();
    [&(body.len() as u32 + 4).to_be_bytes()[..], &body].concat()
}

/// `severity` is ERROR, or FATAL if the connection ends. The code is that of a missing privilege.
pub fn error(severity: &str, text: &str) -> Vec<u8> {
    let text = text.trim_end().replace('\0', " ");
    let (text, hint) =
        text.split_once("\nNext: ").map_or((text.as_str(), String::new()), |(text, hint)| (text, format!("H{hint}\0")));
    message(b'E', &[format!("S{severity}\0V{severity}\0C42501\0M{text}\0{hint}\0").as_bytes()])
}

/// The message of a server's error.
pub fn text_of_error(body: &[u8]) -> String {
    let text = body.split(|byte| *byte == 0).find_map(|field| field.strip_prefix(b"M"));
    String::from_utf8_lossy(text.unwrap_or_default()).into()
}

/// Takes a string off the front.
pub fn string<'b>(body: &mut &'b [u8]) -> io::Result<&'b [u8]> {
    let (text, rest) =
        body.split_at(body.iter().position(|byte| *byte == 0).ok_or_else(|| broken("a message is cut short"))?);
    *body = &rest[1..];
    Ok(text)
}

/// The length of a body, from the four bytes before it.
pub fn length(prefix: u32, most: usize) -> io::Result<usize> {
    let length = (prefix as usize).checked_sub(4).ok_or_else(|| broken("this is not PostgreSQL's protocol"))?;
    if length <= most {
        return Ok(length);
    }
    let limit = if most >= 1 << 20 { format!("{} MiB", most >> 20) } else { format!("{most} bytes") };
    Err(broken(format!("a message is past the limit of {limit}, or is not PostgreSQL's")))
}

/// It reads no byte past the message, so TLS can start after one.
pub async fn read_body(from: &mut (impl AsyncRead + Unpin), most: usize) -> io::Result<Vec<u8>> {
    let mut body = vec![0; length(from.read_u32().await?, most)?];
    from.read_exact(&mut body).await.map(|_| body)
}

pub async fn read(from: &mut (impl AsyncRead + Unpin), most: usize) -> io::Result<(u8, Vec<u8>)> {
    Ok((from.read_u8().await?, read_body(from, most).await?))
}

/// The tag and the body's length of the message at the front, once that much has come.
pub fn header(buffer: &[u8], most: usize) -> io::Result<Option<(u8, usize)>> {
    let Some([tag, prefix @ ..]) = buffer.first_chunk::<5>() else { return Ok(None) };
    Ok(Some((*tag, length(u32::from_be_bytes(*prefix), most)?)))
}

/// The body of the message at the front, once all of it has come.
pub fn take(buffer: &mut BytesMut, length: usize) -> Option<Bytes> {
    (buffer.len() >= 5 + length).then(|| {
        buffer.advance(5);
        buffer.split_to(length).freeze()
    })
}

/// The values that a Bind gives, from its bytes after the two names. With them, how many of those bytes they take.
pub fn parameters(whole: &[u8]) -> Option<(Vec<String>, usize)> {
    let mut bound = whole;
    let formats: Vec<_> = (0..bound.try_get_u16().ok()?).map(|_| bound.try_get_u16().ok()).collect::<Option<_>>()?;
    let count = bound.try_get_u16().ok()?;
    let value = |index: u16| {
        let Ok(length) = usize::try_from(bound.try_get_i32().ok()?) else { return Some("NULL".into()) };
        let value = bound.split_off(..length)?;
        let is_text = formats.get(usize::from(index)).or(formats.first()).is_none_or(|format| *format == 0);
        Some(if is_text {
            format!("{:?}", String::from_utf8_lossy(value))
        } else {
            format!("binary {}", hex::encode(value))
        })
    };
    Some(((0..count).map(value).collect::<Option<_>>()?, whole.len() - bound.len()))
}
