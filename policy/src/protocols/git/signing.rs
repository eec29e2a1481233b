//! What git hands to its signing program: a commit or a tag, with no header of git's own before it.

use gix_object::bstr::ByteSlice;
use gix_object::{CommitRef, TagRef};

pub struct Signable {
    /// `commit` or `tag`.
    pub kind: &'static str,
    /// The commit's tree, or what the tag names.
    pub object: String,
    /// Its subject, or the tag's name.
    pub title: String,
    /// The committer's or the tagger's name and address. A commit's author may be anyone, as after a rebase.
    pub signer: [String; 2],
}

impl Signable {
    /// `None` for anything else, such as the certificate of a push.
    pub fn parse(payload: &[u8]) -> Option<Self> {
        let text = |bytes: &[u8]| bytes.to_str_lossy().into_owned();
        let head = payload.split_once_str("\n\n").map_or(payload, |(head, _)| head);
        // Git and a forge could each believe another of two.
        let count = |field: &str| head.lines().filter(|line| line.starts_with(field.as_bytes())).count();
        if count("committer ") + count("tagger ") != 1 || payload.contains(&0) {
            return None;
        }
        [gix_hash::Kind::Sha1, gix_hash::Kind::Sha256].into_iter().find_map(|hash| {
            let (kind, object, title, signer) = match CommitRef::from_bytes(payload, hash) {
                Ok(commit) => {
                    ("commit", commit.tree, commit.message.lines().next().unwrap_or_default(), commit.committer().ok()?)
                }
                Err(_) => {
                    let tag = TagRef::from_bytes(payload, hash).ok()?;
                    ("tag", tag.target, tag.name.as_bytes(), tag.tagger().ok()??)
                }
            };
            Some(Self {
                kind,
                object: text(object),
                title: text(title),
                signer: [text(signer.name), text(signer.email)],
            })
        })
    }
}
