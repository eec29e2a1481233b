//! Scrubs bytes that arrive in pieces. Only an ending that could be the start of a secret waits for the next piece.

use std::sync::Arc;

use bytes::Bytes;

use super::search::{Found, Scrubber, blanked};

/// Any message may end like the first few bytes of a secret, and its receiver may be waiting for it.
/// So in a live stream those go at once. If they do prove to be a secret's, all the rest of it is blanked.
pub(super) const SENT_AT_ONCE: usize = 4;

pub struct StreamScrubber {
    scrubber: Arc<Scrubber>,
    is_live: bool,
    /// The ending so far, if it is the start of a form.
    tail: Bytes,
    /// How much of it has gone.
    sent: usize,
    /// How much of it ends a whole form that started before it.
    blank: usize,
}

impl StreamScrubber {
    pub fn new(scrubber: Arc<Scrubber>, is_live: bool) -> Self {
        Self { scrubber, is_live, tail: Bytes::new(), sent: 0, blank: 0 }
    }

    /// What may be sent now. A clean piece is not copied.
    pub fn feed(&mut self, piece: Bytes) -> Bytes {
        let bytes = if self.tail.is_empty() { piece } else { [&self.tail[..], &piece].concat().into() };
        let Found { mut whole, unfinished } = self.scrubber.search(&bytes);
        // The next search starts at the tail, and will not find these again.
        let ends = whole.iter().filter(|range| range.start < unfinished).map(|range| range.end);
        let blank = ends.fold(self.blank, usize::max).saturating_sub(unfinished);
        whole.extend((self.blank > 0).then_some(0..self.blank));
        self.blank = blank;
        let goes_at_once = self.is_live && bytes.len() - unfinished <= SENT_AT_ONCE;
        let (start, end) = (self.sent, if goes_at_once { bytes.len() } else { unfinished.max(self.sent) });
        (self.tail, self.sent) = (Bytes::copy_from_slice(&bytes[unfinished..]), end - unfinished);
        if whole.is_empty() { bytes } else { blanked(&bytes, &whole) }.slice(start..end)
    }

    /// What was held back, now that nothing follows it.
    pub fn finish(&mut self) -> Bytes {
        let tail = std::mem::take(&mut self.tail);
        let mut whole = self.scrubber.search(&tail).whole;
        whole.push(0..std::mem::take(&mut self.blank));
        blanked(&tail, &whole).slice(std::mem::take(&mut self.sent)..)
    }
}
