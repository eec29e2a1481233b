//! An upload to S3 whose chunks are signed one by one, as .NET and Java send it. Each signature rests on the one before,
//! so all are made again. They keep their length, and so does the body.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::sign::v4::{calculate_signature, generate_signing_key};
use bytes::{Buf, Bytes, BytesMut};
use http_body_util::BodyExt;
use http_body_util::channel::{Channel, Sender};
use net::{Body, BoxError};

use super::signature::Signature;

/// A chunk is held whole, since its signature comes first.
const MAX_CHUNK: usize = 16 << 20;
const MAX_LINE: usize = 1024;
const MAX_TRAILERS: usize = 16;
const TRAILER_SIGNATURE: &str = "x-amz-trailer-signature:";

pub struct ChunkSigner {
    key: Vec<u8>,
    /// The two lines of a string to sign that hold the time and the scope.
    scope: String,
    last: String,
}

struct Upload {
    body: Body,
    buffer: BytesMut,
}

impl ChunkSigner {
    /// `seed` is the signature of the request's head.
    pub fn new(
        keys: &Credentials,
        Signature { region, service, .. }: &Signature,
        time: SystemTime,
        seed: String,
    ) -> Self {
        let key = generate_signing_key(keys.secret_access_key(), time, region, service).as_ref().to_vec();
        let time = humantime::format_rfc3339_seconds(time).to_string().replace(['-', ':'], "");
        Self { key, scope: format!("{time}\n{time:.8}/{region}/{service}/aws4_request"), last: seed }
    }

    pub fn sign(mut self, body: Body) -> Body {
        let (mut sender, signed) = Channel::<Bytes, BoxError>::new(1);
        tokio::spawn(async move {
            if let Err(error) = self.copy(Upload { body, buffer: BytesMut::new() }, &mut sender).await {
                sender.abort(format!("its signed chunks cannot be read: {error}").into());
            }
        });
        signed.boxed_unsync()
    }

    async fn copy(&mut self, mut upload: Upload, sender: &mut Sender<Bytes, BoxError>) -> Result<(), BoxError> {
        loop {
            let line = upload.line().await?;
            let (digits, _) = line.split_once(";chunk-signature=").ok_or("one has no signature")?;
            let length = Some(usize::from_str_radix(digits, 16)?).filter(|length| *length <= MAX_CHUNK);
            let length = length.ok_or("one is past the limit of 16 MiB")?;
            // The last has no data, and no end of a line for that.
            let chunk = upload.take(if length == 0 { 0 } else { length + 2 }).await?;
            let hashes = format!("{}\n{}", ledger::digest(b""), ledger::digest(&chunk[..length]));
            sender.send_data(format!("{digits};chunk-signature={}\r\n", self.next("PAYLOAD", &hashes)).into()).await?;
            if length == 0 {
                break;
            }
            sender.send_data(chunk).await?;
        }
        let mut trailers = String::new();
        for _ in 0..MAX_TRAILERS {
            let mut line = upload.line().await?;
            let is_end = line.is_empty() && upload.has_ended().await?;
            if line.starts_with(TRAILER_SIGNATURE) {
                line = TRAILER_SIGNATURE.to_owned() + &self.next("TRAILER", &ledger::digest(trailers.as_bytes()));
            } else if !line.is_empty() {
                trailers += &format!("{}\n", line.trim_end());
            }
            sender.send_data((line + "\r\n").into()).await?;
            if is_end {
                return Ok(());
            }
        }
        Err("they have too many trailers".into())
    }

    fn next(&mut self, part: &str, hashes: &str) -> String {
        let text = format!("AWS4-HMAC-SHA256-{part}\n{}\n{}\n{hashes}", self.scope, self.last);
        self.last = calculate_signature(&self.key, text.as_bytes());
        self.last.clone()
    }
}

impl Upload {
    /// Returns false at the body's end.
    async fn fill(&mut self) -> Result<bool, BoxError> {
        let Some(frame) = self.body.frame().await else { return Ok(false) };
        self.buffer.extend_from_slice(frame?.data_ref().map_or(&[], |data| data));
        Ok(true)
    }

    async fn has_ended(&mut self) -> Result<bool, BoxError> {
        while self.buffer.is_empty() && self.fill().await? {}
        Ok(self.buffer.is_empty())
    }

    async fn take(&mut self, length: usize) -> Result<Bytes, BoxError> {
        while self.buffer.len() < length {
            self.fill().await?.then_some(()).ok_or("the body ends too soon")?;
        }
        Ok(self.buffer.split_to(length).freeze())
    }

    async fn line(&mut self) -> Result<String, BoxError> {
        loop {
            if let Some(end) = self.buffer.windows(2).take(MAX_LINE).position(|pair| pair == b"\r\n") {
                let line = String::from_utf8(self.buffer[..end].into())?;
                self.buffer.advance(end + 2);
                return Ok(line);
            }
            (self.buffer.len() <= MAX_LINE && self.fill().await?).then_some(()).ok_or("a line has no end")?;
        }
    }
}
