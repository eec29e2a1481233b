//! Reads how many tokens a model's reply says that its call has used, as the reply streams by.
//!
//! Anthropic, OpenAI, Gemini and Bedrock's Converse all put the counts in an object named `usage` or `usageMetadata`.
//! In a stream each count only grows, so the largest stands. Inside a JSON string the name's quotes are escaped, and
//! so what a model writes cannot pass for it.

use std::sync::LazyLock;

use aho_corasick::AhoCorasick;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, StatusCode};
use serde_json::Value;

const NAMES: [&str; 2] = ["\"usage\"", "\"usageMetadata\""];
static SEARCH: LazyLock<Option<AhoCorasick>> = LazyLock::new(|| AhoCorasick::new(NAMES).ok());

/// In bytes, of an object that is still incomplete.
const MAX_OBJECT: usize = 8 << 10;
const BYTES_PER_TOKEN: u64 = 4;

const TOTALS: [&str; 3] = ["total_tokens", "totalTokenCount", "totalTokens"];

/// They add up to the total, where there is none.
const PARTS: [&str; 6] = [
    "input_tokens",
    "output_tokens",
    "cache_creation_input_tokens",
    "cache_read_input_tokens",
    "prompt_tokens",
    "completion_tokens",
];

#[derive(Default)]
pub struct UsageReader {
    /// The end of what has been seen, where a name or its object may have begun.
    rest: Vec<u8>,
    total: Option<u64>,
    parts: [Option<u64>; PARTS.len()],
    /// How many objects of usage it has had.
    reports: u64,
    /// A reply of this kind costs tokens even if it names none.
    is_stream: bool,
}

/// What goes on the record.
pub struct Usage {
    pub tokens: u64,
    pub is_estimate: bool,
}

impl UsageReader {
    /// `None` for a reply that is no model's.
    pub fn of(status: StatusCode, headers: &HeaderMap) -> Option<Self> {
        let kind = headers.get(CONTENT_TYPE)?.to_str().ok().filter(|_| status.is_success())?;
        let is_encoded = headers.get(CONTENT_ENCODING).is_some_and(|coding| coding != "identity");
        let is_stream = ["event-stream", "eventstream", "ndjson"].iter().any(|name| kind.contains(name));
        (is_stream || kind.contains("json")).then(|| Self { is_stream: is_stream || is_encoded, ..Self::default() })
    }

    pub fn feed(&mut self, bytes: &[u8]) {
        let Some(search) = SEARCH.as_ref() else { return };
        let mut text = std::mem::take(&mut self.rest);
        text.extend_from_slice(bytes);
        let mut keep_from = text.len().saturating_sub(NAMES[1].len());
        for name in search.find_iter(&text) {
            let after = text[name.end()..text.len().min(name.end() + MAX_OBJECT)].trim_ascii_start();
            let value = after.strip_prefix(b":").or(after.is_empty().then_some(after));
            let Some(value) = value else { continue };
            match serde_json::Deserializer::from_slice(value).into_iter::<Value>().next() {
                Some(Ok(usage)) => self.count(&usage),
                Some(Err(error)) if !error.is_eof() => {}
                _ if text.len() - name.end() < MAX_OBJECT => keep_from = keep_from.min(name.start()),
                _ => {}
            }
        }
        self.rest = text.split_off(keep_from);
    }

    fn count(&mut self, usage: &Value) {
        self.reports += u64::from(usage.is_object());
        self.total = TOTALS.iter().map(|name| usage[name].as_u64()).fold(self.total, Option::max);
        for (part, name) in self.parts.iter_mut().zip(PARTS) {
            *part = (*part).max(usage[name].as_u64());
        }
    }

    /// `bytes` went either way. With a budget, a call must not be free because it was cut off before its count.
    pub fn finish(&self, bytes: u64, has_budget: bool, is_whole: bool) -> Option<Usage> {
        let told = self.total.max(self.parts.iter().flatten().copied().reduce(u64::saturating_add));
        // A client may hang up after the last event. A total covers all so far, and Anthropic's second report is its last.
        let has_last_count = self.total.is_some() || (told.is_some() && self.reports > 1);
        let is_untold = has_budget && !has_last_count && (!is_whole || (told.is_none() && self.is_stream));
        let estimate = is_untold.then_some(bytes / BYTES_PER_TOKEN);
        told.max(estimate).map(|tokens| Usage { tokens, is_estimate: estimate > told })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_that_is_cut_off_is_estimated_only_before_its_last_count() {
        let (mut reader, cut_off) = (UsageReader::default(), |reader: &UsageReader| reader.finish(4000, true, false));
        reader.feed(br#"data: {"message":{"usage":{"input_tokens":20,"output_tokens":1}}}"#);
        assert!(cut_off(&reader).is_some_and(|usage| usage.is_estimate && usage.tokens == 1000));
        reader.feed(br#"data: {"usage":{"output_tokens":15}}"#);
        assert!(cut_off(&reader).is_some_and(|usage| !usage.is_estimate && usage.tokens == 35));
    }

    #[test]
    fn each_api_s_count_is_read_wherever_its_reply_is_cut() {
        let anthropic = r#"data: {"type":"message_start","message":{"usage":{"input_tokens":20,"cache_read_input_tokens":100,"output_tokens":1}}}

data: {"type":"content_block_delta","delta":{"text":"\"usage\":{\"total_tokens\":99999}"}}

data: {"type":"message_delta","usage":{"output_tokens":15}}"#;
        for (reply, tokens) in [
            (anthropic, Some(135)),
            (
                r#"data: {"usage":null} data: {"usage" : {"prompt_tokens":9,"completion_tokens":3,"total_tokens":12}}"#,
                Some(12),
            ),
            (
                r#"{"response":{"usage":{"input_tokens":7,"input_tokens_details":{"cached_tokens":5},"output_tokens":2,"total_tokens":9}}}"#,
                Some(9),
            ),
            (
                r#"[{"usageMetadata":{"totalTokenCount":4}},{"usageMetadata":{"promptTokenCount":4,"totalTokenCount":30}}]"#,
                Some(30),
            ),
            (r#"{"usage":{"inputTokens":5,"outputTokens":6,"totalTokens":11}}"#, Some(11)),
            (r#"{"topics":["usage"],"usage":"ls [FILE]"}"#, None),
        ] {
            for size in 1..=reply.len() {
                let mut reader = UsageReader::default();
                reply.as_bytes().chunks(size).for_each(|piece| reader.feed(piece));
                assert_eq!(reader.finish(4000, true, true).map(|usage| usage.tokens), tokens, "{reply} by {size}");
            }
        }
    }
}
