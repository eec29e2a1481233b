//! Takes the logins out of the URLs in a text.

use gix_object::bstr::ByteSlice;

/// An SSH URL keeps its user. In any other the user is often a token, and so is a part of the query.
pub fn without_logins(mut text: &[u8]) -> Vec<u8> {
    let mut kept = Vec::with_capacity(text.len());
    while let Some((before, rest)) = text.split_once_str("://") {
        let (url, after) = rest.split_at(rest.find_byteset(b" \t\r\n\"'").unwrap_or(rest.len()));
        let (authority, path) = url.split_at(url.find_byte(b'/').unwrap_or(url.len()));
        let (login, host) = authority.rsplit_once_str("@").unwrap_or((b"", authority));
        kept.extend([before, b"://"].concat());
        if before.ends_with(b"ssh") && !login.is_empty() {
            kept.extend(login.iter().take_while(|byte| **byte != b':').chain(b"@"));
        }
        kept.extend(host.iter().chain(path).take_while(|byte| **byte != b'?'));
        text = after;
    }
    [&kept, text].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logins_and_queries_go_and_the_rest_stays() {
        for (text, expected) in [
            ("https://me:fake@git.test/r.git", "https://git.test/r.git"),
            ("HTTPS://fake@git.test", "HTTPS://git.test"),
            ("https://me@mail.test:fake@git.test/a@b", "https://git.test/a@b"),
            ("ssh://git:fake@git.test:22/r", "ssh://git@git.test:22/r"),
            (
                "pull http://fake@a.test/r main: ok, ftp://b.test/?key=fake.",
                "pull http://a.test/r main: ok, ftp://b.test/",
            ),
            ("git@git.test:r.git", "git@git.test:r.git"),
        ] {
            assert_eq!(without_logins(text.as_bytes()).as_bstr(), expected);
        }
    }
}
