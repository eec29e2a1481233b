//! A client for the engine's socket. It speaks HTTP/1.0, so that each reply simply ends with its connection.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::error::{Error, Result};

const MAX_HEAD: u64 = 64 << 10;
const MAX_JSON: u64 = 64 << 20;

#[derive(Clone, Serialize, Deserialize)]
pub struct EngineClient {
    pub socket: PathBuf,
    /// Such as `/v1.41`.
    pub prefix: String,
}

pub struct EngineRequest<'a> {
    client: &'a EngineClient,
    method: &'a str,
    path: String,
    query: form_urlencoded::Serializer<'static, String>,
    headers: String,
    body: Option<(u64, Box<dyn Read + 'a>)>,
}

pub struct EngineReply {
    pub status: u16,
    /// Their names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: BufReader<UnixStream>,
}

/// A socket's path may have only 107 bytes, so it is named by way of its folder.
pub fn by_short_path<T>(socket: &Path, open: impl FnOnce(PathBuf) -> io::Result<T>) -> io::Result<T> {
    match socket.parent().zip(socket.file_name()).filter(|_| socket.as_os_str().len() > 100) {
        Some((folder, name)) => {
            let folder = File::open(folder)?;
            open(Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(name))
        }
        None => open(socket.to_owned()),
    }
}

impl EngineClient {
    /// `path` holds only ids and names that have been checked.
    pub fn request<'a>(&'a self, method: &'a str, path: &str) -> EngineRequest<'a> {
        let query = form_urlencoded::Serializer::new(String::new());
        EngineRequest { client: self, method, path: path.into(), query, headers: String::new(), body: None }
    }

    /// Podman's.
    pub fn own_api(&self) -> Self {
        Self { socket: self.socket.clone(), prefix: "/v4.0.0/libpod".into() }
    }

    pub fn get(&self, path: &str) -> EngineRequest<'_> {
        self.request("GET", path)
    }

    pub fn post(&self, path: &str) -> EngineRequest<'_> {
        self.request("POST", path)
    }

    pub fn delete(&self, path: &str) -> EngineRequest<'_> {
        self.request("DELETE", path)
    }
}

impl<'a> EngineRequest<'a> {
    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.query.append_pair(name, value);
        self
    }

    pub fn with_label(self, name: &str, value: &str) -> Self {
        self.with("filters", &json!({"label": [format!("{name}={value}")]}).to_string())
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers += &format!("{name}: {value}\r\n");
        self
    }

    pub fn json(self, body: &Value) -> Self {
        let text = body.to_string();
        self.body("application/json", text.len() as u64, io::Cursor::new(text))
    }

    pub fn body(mut self, kind: &str, length: u64, content: impl Read + 'a) -> Self {
        self.body = Some((length, Box::new(content)));
        self.header("Content-Type", kind)
    }

    /// A status of 400 or more is an error.
    pub fn send(self) -> Result<EngineReply> {
        let socket = self.client.socket.clone();
        let reply = self.exchange().map_err(|cause| {
            Error::failed(format!("cannot reach the engine at {}: {cause}\nStart it, and try again.", socket.display()))
        })?;
        if reply.status < 400 {
            return Ok(reply);
        }
        let (status, text) = (reply.status, io::read_to_string(reply.body.take(MAX_HEAD)).unwrap_or_default());
        let said =
            serde_json::from_str::<Value>(&text).ok().and_then(|json| Some(json["message"].as_str()?.to_owned()));
        Err(Error::Engine(status, said.unwrap_or(text)))
    }

    pub fn read(self) -> Result<Value> {
        Ok(serde_json::from_reader(self.send()?.body.take(MAX_JSON))?)
    }

    fn exchange(self) -> io::Result<EngineReply> {
        let Self { client, method, path, mut query, headers, body } = self;
        if !path.bytes().all(|byte| byte.is_ascii_graphic() && !b"?#".contains(&byte)) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, "a name holds a character that no path may have"));
        }
        let mut socket = by_short_path(&client.socket, UnixStream::connect)?;
        let (length, content) = body.unzip();
        let (prefix, query, length) = (&client.prefix, query.finish(), length.unwrap_or(0));
        let head = format!(
            "{method} {prefix}{path}?{query} HTTP/1.0\r\nHost: engine\r\nContent-Length: {length}\r\n{headers}\r\n"
        );
        socket.write_all(head.as_bytes())?;
        // An engine that stops reading has a reason, which is in its reply.
        let _ = content.map(|mut content| io::copy(&mut content, &mut socket));

        let (mut body, mut head) = (BufReader::new(socket), Vec::new());
        while !head.ends_with(b"\r\n\r\n")
            && (&mut body).take(MAX_HEAD - head.len() as u64).read_until(b'\n', &mut head)? > 0
        {}
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut parsed = httparse::Response::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let header =
            |own: &httparse::Header| (own.name.to_ascii_lowercase(), String::from_utf8_lossy(own.value).into());
        let status = parsed.code.ok_or_else(|| io::Error::other("it gave no answer"))?;
        Ok(EngineReply { status, headers: parsed.headers.iter().map(header).collect(), body })
    }
}

impl EngineReply {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(own, _)| own == name).map(|(_, value)| value.as_str())
    }

    /// Of a reply that is one JSON object after another.
    pub fn messages(self) -> impl Iterator<Item = Value> {
        serde_json::Deserializer::from_reader(self.body).into_iter().map_while(Result::ok)
    }
}
