//! The requests inside a batch of Google's or Azure's. Each is derived as if it had been sent by itself.
//!
//! Parsers of MIME disagree about where a part starts. So every line that a server could take for the start of a
//! request counts as one, wherever it stands.

use http::{HeaderMap, HeaderName, HeaderValue, Uri};

use super::{Operations, RequiredInput, Subject, contains_word, malformed};
use crate::{Http, RequestPath};

const MAX_REQUESTS: usize = 1000;
const MAX_HEADERS: usize = 100;
const METHODS: &str = "GET HEAD OPTIONS POST PUT PATCH MERGE DELETE";
const OVERRIDES: &str = "x-http-method-override x-http-method x-method-override";

pub struct InnerRequest {
    http: Http,
    headers: HeaderMap,
    body: Vec<u8>,
}

impl InnerRequest {
    pub fn new(method: &str, url: &str, body: Vec<u8>) -> Result<Self, RequiredInput> {
        let unreadable =
            |cause: &dyn std::fmt::Display| malformed(format!("a URL in its batch cannot be read: {cause}"));
        let url: Uri = url.parse().map_err(|cause| unreadable(&cause))?;
        let path = RequestPath::parse(url.path()).map_err(|cause| unreadable(&cause))?;
        let http = Http::bare(method.to_uppercase(), path, url.query().map(str::to_owned));
        Ok(Self { http, headers: HeaderMap::new(), body })
    }

    /// `lines` follow its first one.
    fn read_rest<'l>(&mut self, mut lines: impl Iterator<Item = &'l str>) -> Result<(), RequiredInput> {
        for line in lines.by_ref().take_while(|line| !line.is_empty()) {
            let header = line.split_once(':').filter(|_| self.headers.len() < MAX_HEADERS).and_then(|(name, value)| {
                Some((name.parse::<HeaderName>().ok()?, value.trim().parse::<HeaderValue>().ok()?))
            });
            let (name, value) = header.ok_or_else(|| malformed("a header in its batch cannot be read"))?;
            match name.as_str() {
                // Google's library for Java sends a PATCH so.
                name if contains_word(OVERRIDES, name) && self.http.method == "POST" && value == "PATCH" => {
                    self.http.method = "PATCH".into();
                }
                name if contains_word(OVERRIDES, name) => return Err(malformed("its batch overrides a method")),
                _ => drop(self.headers.append(name, value)),
            }
        }
        self.body = Vec::from_iter(lines).join("\n").into();
        Ok(())
    }
}

/// Of a `multipart/mixed` body.
pub fn requests(subject: &Subject<'_>) -> Result<Vec<InnerRequest>, RequiredInput> {
    let body = subject.inflated_body()?;
    let text = str::from_utf8(&body).map_err(|_| malformed("its batch is not text"))?;
    if text.replace("\r\n", "").contains(|c: char| c.is_control() && c != '\n' && c != '\t') {
        return Err(malformed("its batch has a control character"));
    }
    let boundary =
        subject.header("content-type")?.split_once("boundary=").map(|(_, rest)| rest.split(';').next().unwrap_or(rest));
    // With a colon, it could also be read as a header.
    let boundary =
        boundary.map(|boundary| boundary.trim().trim_matches('"')).filter(|boundary| !boundary.contains(':'));
    let boundary = boundary.ok_or_else(|| malformed("its batch must state a boundary with no colon"))?;
    let is_boundary = |line: &str| {
        line.strip_prefix("--")
            .and_then(|rest| rest.strip_prefix(boundary))
            .is_some_and(|end| ["", "--"].contains(&end))
    };
    let lines: Vec<_> = text.lines().collect();
    let mut starts = Vec::new();
    for (at, line) in lines.iter().enumerate() {
        let (name, value) = line.split_once(':').unwrap_or_default();
        if contains_word("content-transfer-encoding", name.trim()) && !contains_word("binary 8bit 7bit", value.trim()) {
            return Err(malformed("a part of its batch is encoded"));
        }
        let mut words = line.split_whitespace();
        match (words.next(), words.next(), words.next()) {
            (Some(method), Some(url), _) if contains_word(METHODS, method) => starts.push((at, method, url)),
            (Some(_), Some(_), Some(version)) if version.starts_with("HTTP/") => {
                return Err(malformed("its batch has an unknown method"));
            }
            _ => {}
        }
    }
    let ends = starts.iter().skip(1).map(|(at, ..)| *at).chain([lines.len()]);
    let read = |(&(at, method, url), end): (&(usize, &str, &str), usize)| {
        let mut request = InnerRequest::new(method, url, Vec::new())?;
        request.read_rest(lines[at + 1..end].iter().copied().take_while(|line| !is_boundary(line))).map(|()| request)
    };
    starts.iter().zip(ends).take(MAX_REQUESTS + 1).map(read).collect()
}

pub fn derive_each(
    subject: &Subject<'_>,
    requests: &[InnerRequest],
    derive: fn(&Subject<'_>) -> Operations,
) -> Operations {
    if !(1..=MAX_REQUESTS).contains(&requests.len()) {
        return Err(malformed(format!("a batch has 1 to {MAX_REQUESTS} requests")));
    }
    let mut operations = Vec::new();
    for InnerRequest { http, headers, body } in requests {
        let inner = Subject { http, headers, body: Some(body), body_start: None, ..*subject };
        operations.extend(derive(&inner)?);
    }
    // The batch's status says nothing of any one request, so nothing is learnt from it.
    operations.iter_mut().for_each(|operation| operation.post_action = None);
    Ok(operations)
}
