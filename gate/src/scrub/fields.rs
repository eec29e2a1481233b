//! A forge puts a second credential in some ordinary replies, such as a project's description. Refusing those reads
//! would stop every client, so the values of these JSON fields are overwritten as the reply streams by.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use bytes::Bytes;

/// GitLab's for a project or a group, and GitHub's for a private repository.
const KEYS: [&str; 2] = ["\"runners_token\"", "\"temp_clone_token\""];
const MAX_KEY_LENGTH: usize = 18;

static FINDER: LazyLock<AhoCorasick> = LazyLock::new(|| AhoCorasick::new(KEYS).expect("the keys are constant"));

#[derive(Default)]
pub struct SecretFields {
    /// The end of the pieces so far, in which a key may have begun.
    tail: Vec<u8>,
    place: JsonPosition,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum JsonPosition {
    #[default]
    Elsewhere,
    AfterKey,
    InValue,
    AfterBackslash,
}

impl SecretFields {
    /// Nothing is held back, since a key comes before its value. A clean piece is not copied.
    pub fn blank(&mut self, piece: Bytes) -> Bytes {
        let seam = [&self.tail[..], &piece[..piece.len().min(MAX_KEY_LENGTH)]].concat();
        let across =
            FINDER.find_iter(&seam).filter_map(|key| key.end().checked_sub(self.tail.len())).find(|end| *end > 0);
        let key_ends = Vec::from_iter(across.into_iter().chain(FINDER.find_iter(&piece).map(|key| key.end())));
        self.tail.extend_from_slice(&piece[piece.len().saturating_sub(MAX_KEY_LENGTH)..]);
        self.tail.drain(..self.tail.len().saturating_sub(MAX_KEY_LENGTH));
        if key_ends.is_empty() && self.place == JsonPosition::Elsewhere {
            return piece;
        }
        let mut bytes = Vec::from(piece);
        for (index, byte) in bytes.iter_mut().enumerate() {
            self.place = match (self.place, *byte) {
                _ if key_ends.binary_search(&(index + 1)).is_ok() => JsonPosition::AfterKey,
                (JsonPosition::AfterKey, b':' | b' ' | b'\n' | b'\r' | b'\t') => JsonPosition::AfterKey,
                (JsonPosition::AfterKey, b'"') => JsonPosition::InValue,
                (JsonPosition::InValue, b'"') => JsonPosition::Elsewhere,
                (place @ (JsonPosition::InValue | JsonPosition::AfterBackslash), inside) => {
                    *byte = b'*';
                    if place == JsonPosition::InValue && inside == b'\\' {
                        JsonPosition::AfterBackslash
                    } else {
                        JsonPosition::InValue
                    }
                }
                _ => JsonPosition::Elsewhere,
            };
        }
        bytes.into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_those_values_are_blanked_however_the_reply_is_cut() {
        let reply = r#"[{"runners_token":"TOKEN","a":"b"},{"runners_token":null,"temp_clone_token" : "\"N\\","c":"\"runners_token\":\"d\""}]"#;
        for size in 1..=reply.len() {
            let mut fields = SecretFields::default();
            let pieces = reply.as_bytes().chunks(size).map(|piece| fields.blank(Bytes::copy_from_slice(piece)));
            assert_eq!(
                String::from_utf8(pieces.flatten().collect()).unwrap(),
                reply.replace("TOKEN", "*****").replace(r#"\"N\\"#, "*****"),
                "{size}"
            );
        }
    }
}
