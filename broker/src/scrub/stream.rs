//! Scrubs bytes that arrive in pieces. Only an ending that could be the start of a secret waits for the next piece.

use std::sync::Arc;

use bytes::Bytes;

use super::{Found, Scrubber, blanked};

/// Any message may end like the first few bytes of a secret, and its receiver may be waiting for it.
/// So in a live stream those go at once. If they do prove to be a secret's, all the rest of it is blanked.
const SENT_AT_ONCE: usize = 4;

pub struct Stream {
    scrubber: Arc<Scrubber>,
    is_live: bool,
    /// The ending so far, if it is the start of a form.
    tail: Bytes,
    /// How much of it has gone.
    sent: usize,
}

impl Stream {
    pub fn new(scrubber: Arc<Scrubber>, is_live: bool) -> Self {
        Self { scrubber, is_live, tail: Bytes::new(), sent: 0 }
    }

    /// What may be sent now. A clean piece is not copied.
    pub fn feed(&mut self, piece: Bytes) -> Bytes {
        let bytes = if self.tail.is_empty() { piece } else { [&self.tail[..], &piece].concat().into() };
        let Found { whole, unfinished } = self.scrubber.search(&bytes);
        let goes_at_once = self.is_live && bytes.len() - unfinished <= SENT_AT_ONCE;
        let (start, end) = (self.sent, if goes_at_once { bytes.len() } else { unfinished.max(self.sent) });
        (self.tail, self.sent) = (Bytes::copy_from_slice(&bytes[unfinished..]), end - unfinished);
        if whole.is_empty() { bytes } else { blanked(&bytes, whole) }.slice(start..end)
    }

    /// What was held back, now that nothing follows it.
    pub fn finish(&mut self) -> Bytes {
        std::mem::take(&mut self.tail).slice(std::mem::take(&mut self.sent)..)
    }
}

#[cfg(test)]
mod tests {
    use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, Engine};

    use super::*;

    const SECRET: &str = "fafake/~~~???key+fa";

    fn in_pieces(text: &[u8], is_live: bool, random: &mut fastrand::Rng) -> Vec<u8> {
        let mut stream = Stream::new(Arc::new(Scrubber::new(&[SECRET]).unwrap()), is_live);
        let (mut rest, mut output) = (text, Vec::new());
        while !rest.is_empty() {
            let piece = rest.split_off(..random.usize(0..=rest.len().min(12))).unwrap();
            output.extend(stream.feed(Bytes::copy_from_slice(piece)));
        }
        [output, stream.finish().to_vec()].concat()
    }

    #[test]
    fn however_a_text_is_cut_only_its_secrets_change() {
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let parts = [SECRET, &SECRET[..2], &SECRET[..9], &SECRET[..SECRET.len() - 1], "x", "\n"];
            let text: String = (0..8).map(|_| random.choice(parts).unwrap()).collect();
            let expected = text.replace(SECRET, &"*".repeat(SECRET.len()));
            assert_eq!(in_pieces(text.as_bytes(), false, random), expected.as_bytes(), "{text:?}");

            let live = in_pieces(text.as_bytes(), true, random);
            let early = live.iter().zip(expected.as_bytes()).filter(|(live, expected)| live != expected).count();
            assert!(live.len() == text.len() && early <= SENT_AT_ONCE * text.matches(SECRET).count(), "{text:?}");
        }
    }

    #[test]
    fn base64_is_found_at_every_offset() {
        let random = &mut fastrand::Rng::with_seed(2);
        for (before, after) in (0..4).flat_map(|before| (0..4).map(move |after| (before, after))) {
            for engine in [BASE64_STANDARD, BASE64_URL_SAFE] {
                let text = engine.encode(format!("{}{SECRET}{}", "u".repeat(before), "v".repeat(after)));
                let blanks = in_pieces(text.as_bytes(), false, random).iter().filter(|&&byte| byte == b'*').count();
                assert!(blanks >= SECRET.len() * 4 / 3 - 1, "{text}");
            }
        }
    }

    #[test]
    fn a_live_message_is_not_held_back() {
        let mut stream = Stream::new(Arc::new(Scrubber::new(&[SECRET]).unwrap()), true);
        for message in ["data: a\n\n", "ends in fafa"] {
            assert_eq!(stream.feed(message.into()), message);
        }
        assert_eq!(stream.feed("ke".into()), "");
        assert_eq!(stream.feed("!".into()), "ke!");
    }
}
