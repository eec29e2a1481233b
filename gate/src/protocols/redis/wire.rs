//! RESP, as far as the gate reads it: whole commands from a client, and only the bounds of a server's replies.

use std::io;
use std::ops::Range;

use bytes::{Buf, BytesMut};

pub const MAX_COMMAND: usize = 64 << 20;
const MAX_WORDS: usize = 1 << 20;
const MAX_INLINE: usize = 64 << 10;
/// Of a number, with its mark.
const MAX_HEADER: usize = 32;
/// Of one that is no string of a stated length.
const MAX_REPLY_LINE: usize = 16 << 20;

pub fn broken(problem: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, problem)
}

pub fn encode(words: &[&[u8]], to: &mut Vec<u8>) {
    use io::Write;
    // A vector takes any bytes.
    let _ = write!(to, "*{}\r\n", words.len());
    for word in words {
        let _ = write!(to, "${}\r\n", word.len());
        to.extend_from_slice(word);
        to.extend_from_slice(b"\r\n");
    }
}

/// The code is that of a missing permission.
pub fn error(text: &str) -> Vec<u8> {
    format!("-NOPERM {}\r\n", Vec::from_iter(text.split(char::is_control).filter(|line| !line.is_empty())).join(" "))
        .into()
}

/// Keeps its place, so that a long command is read once however it is cut.
#[derive(Default)]
pub struct CommandReader {
    words: Vec<Range<usize>>,
    count: Option<usize>,
    at: usize,
}

impl CommandReader {
    /// The command at the front of `buffer`, once all of it has come: where its words are, and its length.
    pub fn next(&mut self, buffer: &[u8]) -> io::Result<Option<(Vec<Range<usize>>, usize)>> {
        if buffer.first().is_some_and(|first| *first != b'*') {
            return inline(buffer);
        }
        while self.count != Some(self.words.len()) {
            let mark = if self.count.is_none() { b'*' } else { b'$' };
            let Some((number, length)) = header(&buffer[self.at..], mark)? else { return Ok(None) };
            let start = self.at + length;
            match self.count {
                None if number > MAX_WORDS => return Err(broken("a command is past the limit of 1,048,576 words")),
                None => (self.count, self.at) = (Some(number), start),
                Some(_) if number > MAX_COMMAND.saturating_sub(start) => {
                    return Err(broken("a command is past the limit of 64 MiB"));
                }
                Some(_) => match buffer.get(start + number..start + number + 2) {
                    None => return Ok(None),
                    Some(b"\r\n") => {
                        self.words.push(start..start + number);
                        self.at = start + number + 2;
                    }
                    Some(_) => return Err(broken("a word is longer than it says")),
                },
            }
        }
        let Self { words, at, .. } = std::mem::take(self);
        Ok(Some((words, at)))
    }
}

/// Its number, and its own length.
fn header(bytes: &[u8], mark: u8) -> io::Result<Option<(usize, usize)>> {
    let not_resp = || broken("this host speaks Redis's protocol");
    let Some(end) = bytes.iter().take(MAX_HEADER).position(|byte| *byte == b'\n') else {
        return if bytes.len() < MAX_HEADER { Ok(None) } else { Err(not_resp()) };
    };
    let digits = bytes[..end].strip_prefix(&[mark]).and_then(|rest| rest.strip_suffix(b"\r"));
    let number = digits
        .filter(|digits| digits.iter().all(u8::is_ascii_digit))
        .and_then(|digits| str::from_utf8(digits).ok()?.parse().ok());
    Ok(Some((number.ok_or_else(not_resp)?, end + 1)))
}

/// As a person types one.
fn inline(buffer: &[u8]) -> io::Result<Option<(Vec<Range<usize>>, usize)>> {
    let Some(end) = buffer.iter().take(MAX_INLINE).position(|byte| *byte == b'\n') else {
        return if buffer.len() < MAX_INLINE { Ok(None) } else { Err(broken("a line is past the limit of 64 KiB")) };
    };
    let line = buffer[..end].trim_ascii_end();
    if line.iter().any(|byte| b"\"'\0".contains(byte)) || line.ends_with(b"HTTP/1.1") {
        return Err(broken("this host speaks Redis's protocol, and a command with quotes must be sent as an array"));
    }
    let mut start = 0;
    let words = line.split(u8::is_ascii_whitespace).map(|word| {
        start += word.len() + 1;
        start - word.len() - 1..start - 1
    });
    Ok(Some((words.filter(|word| !word.is_empty()).collect(), end + 1)))
}

/// Tells the lines of a server's replies from the strings between them, which may hold anything.
#[derive(Default)]
pub struct ReplyReader {
    /// Of the string that is passing.
    left: usize,
}

impl ReplyReader {
    /// Takes all that it can off `buffer`, and adds it to `output`. For a status or an error, `on_status` does that.
    pub fn pass(
        &mut self,
        buffer: &mut BytesMut,
        output: &mut Vec<u8>,
        mut on_status: impl FnMut(&[u8], &mut Vec<u8>),
    ) -> io::Result<()> {
        loop {
            let passed = self.left.min(buffer.len());
            output.extend_from_slice(&buffer[..passed]);
            buffer.advance(passed);
            self.left -= passed;
            let Some(end) = buffer.iter().position(|byte| *byte == b'\n') else {
                return if buffer.len() <= MAX_REPLY_LINE {
                    Ok(())
                } else {
                    Err(broken("a line of the server's has no end"))
                };
            };
            match &buffer[..=end] {
                line @ [b'+' | b'-', ..] => on_status(line, output),
                line => {
                    if let [b'$' | b'=' | b'!', digits @ ..] = line.trim_ascii_end() {
                        let length = str::from_utf8(digits).ok().and_then(|digits| digits.parse::<usize>().ok());
                        self.left = length.map_or(0, |length| length.saturating_add(2));
                    }
                    output.extend_from_slice(line);
                }
            }
            buffer.advance(end + 1);
        }
    }
}
