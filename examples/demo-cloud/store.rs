//! PutObject and GetObject, for a caller whose signature and session policy allow them.

use std::fs;
use std::time::SystemTime;

use hyper::Method;
use hyper::http::request::Parts;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::sigv4::{self, header};
use crate::{Cloud, Refusal, refuse};

pub fn serve(cloud: &Cloud, head: &Parts, body: &[u8]) -> Result<Vec<u8>, Refusal> {
    let session = cloud.tokens.session(sigv4::credential(head).0);
    let session = session.ok_or("no such key was minted").map_err(refuse("InvalidAccessKeyId"))?;
    sigv4::verify(head, body, &session.secret).map_err(refuse("SignatureDoesNotMatch"))?;
    if header(head, "x-amz-security-token") != session.token || SystemTime::now() >= session.expires {
        return Err(Refusal("InvalidToken", "the session token is wrong or has expired".into()));
    }

    let object = percent_decode_str(head.uri.path().trim_start_matches('/')).decode_utf8_lossy();
    // Objects are files here, so a name must not lead out of the folder.
    if object.split('/').any(|part| matches!(part, "" | "." | "..")) {
        return Err(Refusal("InvalidArgument", "this store does not take such a name".into()));
    }
    let action = match (&head.method, head.uri.query()) {
        (&Method::PUT, None) => "s3:PutObject",
        (&Method::GET | &Method::HEAD, None) => "s3:GetObject",
        _ => return Err(Refusal("NotImplemented", "this store only puts and gets whole objects".into())),
    };
    if !allows(&session.policy, action, &format!("arn:aws:s3:::{object}")) {
        return Err(Refusal("AccessDenied", format!("the session policy does not allow {action} on {object}")));
    }

    let path = cloud.store.join(&*object);
    if head.method != Method::PUT {
        return fs::read(path).map_err(refuse("NoSuchKey"));
    }
    let is_chunked = header(head, "x-amz-content-sha256").starts_with("STREAMING-");
    let contents = if is_chunked { join_chunks(body) } else { Some(body.to_vec()) };
    let contents = contents.ok_or("the aws-chunked body is malformed").map_err(refuse("IncompleteBody"))?;
    let written = fs::create_dir_all(path.parent().unwrap_or(&cloud.store)).and_then(|()| fs::write(&path, contents));
    written.map(|()| Vec::new()).map_err(refuse("InternalError"))
}

fn allows(policy: &Value, action: &str, resource: &str) -> bool {
    let covers = |patterns: &Value, name: &str| {
        let mut patterns = patterns.as_array().into_iter().flatten().filter_map(Value::as_str);
        patterns.any(|pattern| pattern.strip_suffix('*').map_or(pattern == name, |prefix| name.starts_with(prefix)))
    };
    policy["Statement"].as_array().into_iter().flatten().any(|statement| {
        statement["Effect"] == "Allow"
            && covers(&statement["Action"], action)
            && covers(&statement["Resource"], resource)
    })
}

/// Each chunk is `SIZE\r\nDATA\r\n`, with the size in hexadecimal. An empty one ends the data.
fn join_chunks(mut rest: &[u8]) -> Option<Vec<u8>> {
    let mut joined = Vec::new();
    loop {
        let (size, after) = rest.split_at(rest.iter().position(|&byte| byte == b'\r')?);
        let size = usize::from_str_radix(str::from_utf8(size).ok()?, 16).ok()?;
        if size == 0 {
            return Some(joined);
        }
        let (data, after) = after.strip_prefix(b"\r\n")?.split_at_checked(size)?;
        joined.extend_from_slice(data);
        rest = after.strip_prefix(b"\r\n")?;
    }
}
