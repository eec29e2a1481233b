//! The git reader's own side: it confines itself, and then answers queries with gitoxide's parsers.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::UNIX_EPOCH;

use aws_lc_rs::digest::{Context, SHA256};
use gix_hash::ObjectId;
use gix_object::{CommitRef, TreeRef};
use gix_ref::file::{log, loose};
use runtime::confine::reader::{close_inherited, confine};

use super::objects::ObjectStore;
use super::protocol::{
    ConfigEdit, HashKind, IndexEntry, ParsedConfig, ReaderQuery, ReaderSetup, TreeEntry, decode, encode, read_frame,
    write_frame,
};
use crate::git::setting::Setting;
use crate::git::values::{IndexChange, RawId, RefTarget, ReflogEntry, StagedVersion, is_left_out};

/// Serves the socket on standard input until the supervisor closes it.
pub fn serve_as_git_reader() -> io::Result<()> {
    let socket = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let closed = close_inherited(socket.as_fd());
    let receive = || read_frame(&socket, u32::MAX);
    let objects = ObjectStore::open(&decode::<ReaderSetup>(&receive()?)?);
    let confined = closed.and_then(|()| confine(&objects.folders()));
    write_frame(&socket, &encode(&confined)?)?;
    confined.map_err(io::Error::other)?;
    while let Ok(query) = receive() {
        write_frame(&socket, &reply(&decode(&query)?, &receive()?, &objects)?)?;
    }
    Ok(())
}

pub fn reply(query: &ReaderQuery, content: &[u8], objects: &ObjectStore) -> io::Result<Vec<u8>> {
    match query {
        ReaderQuery::Config => encode(&match config(content) {
            Ok(config) => ParsedConfig::Settings(settings(&config)),
            Err(cause) => ParsedConfig::Invalid(cause.to_string()),
        }),
        ReaderQuery::EditConfig(edits) => encode(&edit_config(content, edits)),
        ReaderQuery::IndexEntries(hash, names) => encode(&index_entries(content, *hash, names.as_deref())),
        ReaderQuery::IndexDigest => encode(&index_digest(content)),
        ReaderQuery::IndexChanges(hash, length) => encode(&index_changes(content, *hash, *length as usize)),
        ReaderQuery::LooseRef(hash) => encode(&loose_ref(content, *hash)),
        ReaderQuery::PackedRefs(hash) => encode(&packed_refs(content, *hash)),
        ReaderQuery::Reflog => {
            let entry =
                |line: log::LineRef<'_>| ReflogEntry { id: line.new_oid().into(), message: line.message.to_vec() };
            encode(&Vec::from_iter(log::iter::forward(content).flatten().map(entry)))
        }
        ReaderQuery::Parents(id) => {
            let parents = read_commit(objects, id, |commit| Vec::from_iter(commit.parents().map(RawId::from)));
            encode(&parents.unwrap_or_default())
        }
        ReaderQuery::TreeEntry { commit, path } => encode(&tree_entry(objects, commit, path.as_ref())),
        ReaderQuery::Blob(id) => encode(&id.checked().and_then(|id| objects.find(id, gix_object::Kind::Blob))),
    }
}

fn config(content: &[u8]) -> Result<gix_config::File, impl std::fmt::Display> {
    gix_config::File::from_bytes_no_includes(content, gix_config::file::Metadata::api(), Default::default())
}

fn settings(config: &gix_config::File) -> Vec<Setting> {
    let mut settings = Vec::new();
    for section in config.sections() {
        let header = section.header();
        for (key, value) in section.body() {
            let stands_alone = value.is_empty() && section.value_implicit(&key) == Some(None);
            settings.push(Setting {
                section: header.name().to_string().to_lowercase(),
                subsection: header.subsection_name().map(|name| name.to_vec()),
                key: key.to_lowercase(),
                value: (!stands_alone).then(|| value.into()),
            });
        }
    }
    settings
}

fn edit_config(content: &[u8], edits: &[ConfigEdit]) -> Option<Vec<u8>> {
    let mut config = config(content).ok()?;
    for ConfigEdit { key: (name, subsection, key), values } in edits {
        let subsection = (!subsection.is_empty()).then(|| gix_object::bstr::BStr::new(subsection));
        let sections = config.sections_by_name(name).into_iter().flatten();
        let ids =
            Vec::from_iter(sections.filter(|own| own.header().subsection_name() == subsection).map(|own| own.id()));
        for id in &ids {
            let mut section = config.section_mut_by_id(*id)?;
            while section.remove(key).is_some() {}
        }
        for value in values {
            config.section_mut_or_create_new(name, subsection).ok()?.push(key, Some(value.as_slice().into())).ok()?;
        }
        for id in ids {
            if config.section_mut_by_id(id)?.is_void() {
                config.remove_section_by_id(id);
            }
        }
    }
    Some(config.to_bstring().into())
}

fn index(content: &[u8], hash: HashKind) -> Option<gix_index::State> {
    let options =
        gix_index::decode::Options { thread_limit: Some(1), alloc_limit_bytes: Some(1 << 30), ..Default::default() };
    Some(gix_index::State::from_bytes(content, UNIX_EPOCH.into(), hash.into(), options).ok()?.0)
}

fn index_entries(content: &[u8], hash: HashKind, names: Option<&[Vec<u8>]>) -> Option<Vec<IndexEntry>> {
    let index = index(content, hash)?;
    let copy = |entry: &gix_index::Entry| IndexEntry { name: entry.path(&index).to_vec(), id: entry.id.into() };
    let Some(names) = names else { return Some(index.entries().iter().map(copy).collect()) };
    let at_or_beneath = |name: &Vec<u8>| match index.entry_by_path(name.as_slice().into()) {
        Some(entry) => std::slice::from_ref(entry),
        None => index.prefixed_entries([name, &b"/"[..]].concat().as_slice().into()).unwrap_or_default(),
    };
    Some(names.iter().flat_map(at_or_beneath).map(copy).collect())
}

fn index_digest(content: &[u8]) -> Option<[u8; 32]> {
    let index = [HashKind::Sha1, HashKind::Sha256].into_iter().find_map(|hash| index(content, hash));
    // A split index keeps its entries in another file.
    let index = index.filter(|index| index.link().is_none())?;
    let mut digest = Context::new(&SHA256);
    for entry in index.entries() {
        let mode = entry.mode.bits().to_le_bytes();
        let stage = [entry.stage() as u8];
        digest.update(&[entry.path(&index), &b"\0"[..], entry.id.as_bytes(), &mode, &stage].concat());
    }
    digest.finish().as_ref().try_into().ok()
}

/// `None` too for a split or a sparse index, which does not list every file.
fn index_changes(both: &[u8], hash: HashKind, length: usize) -> Option<Vec<IndexChange>> {
    let read = |content: &[u8]| match content.is_empty() {
        true => Some(gix_index::State::new(hash.into())),
        false => index(content, hash).filter(|index| index.link().is_none() && !index.is_sparse()),
    };
    let (old, new) = both.split_at_checked(length)?;
    let (old, new) = (read(old)?, read(new)?);
    let mut files =
        [&old, &new].map(|index| index.entries().chunk_by(|one, next| one.path(index) == next.path(index)).peekable());
    let mut changes = Vec::new();
    loop {
        let [in_old, in_new] = &mut files;
        let names =
            [in_old.peek().map(|stages| stages[0].path(&old)), in_new.peek().map(|stages| stages[0].path(&new))];
        let Some(name) = names.into_iter().flatten().min() else { return Some(changes) };
        let [old, new] = [(in_old, names[0]), (in_new, names[1])].map(|(side, next)| {
            Vec::from_iter(side.next_if(|_| next == Some(name)).into_iter().flatten().map(staged_version))
        });
        if old != new || is_left_out(&old) != is_left_out(&new) {
            changes.push(IndexChange { name: name.to_vec(), old, new });
        }
    }
}

fn staged_version(entry: &gix_index::Entry) -> StagedVersion {
    StagedVersion {
        stage: entry.stage() as u8,
        mode: entry.mode.bits(),
        id: entry.id.into(),
        is_intended: entry.flags.contains(gix_index::entry::Flags::INTENT_TO_ADD),
        skips_work_tree: entry.flags.contains(gix_index::entry::Flags::SKIP_WORKTREE),
    }
}

/// `None` too for the `HEAD` of a repository that keeps its refs in a reftable.
fn loose_ref(content: &[u8], hash: HashKind) -> Option<RefTarget> {
    Some(match loose::Reference::try_from_path("HEAD".try_into().ok()?, content, hash.into()).ok()?.target {
        gix_ref::Target::Object(id) => RefTarget::Object(id.into()),
        gix_ref::Target::Symbolic(name) => RefTarget::Symbolic(name.as_bstr().to_vec()),
    })
}

fn packed_refs(content: &[u8], hash: HashKind) -> Vec<(Vec<u8>, RawId)> {
    let refs = gix_ref::packed::Iter::new(content, hash.into()).into_iter().flatten().flatten();
    refs.filter_map(|found| Some((found.name.as_bstr().to_vec(), ObjectId::from_hex(found.target).ok()?.into())))
        .collect()
}

fn read_commit<T>(objects: &ObjectStore, id: &RawId, part: impl FnOnce(CommitRef<'_>) -> T) -> Option<T> {
    let id = id.checked()?;
    CommitRef::from_bytes(&objects.find(id, gix_object::Kind::Commit)?, id.kind()).ok().map(part)
}

fn tree_entry(objects: &ObjectStore, commit: &RawId, path: &Path) -> Option<TreeEntry> {
    let mut id = read_commit(objects, commit, |commit| commit.tree())?;
    let mut mode = None;
    for name in path {
        let bytes = objects.find(id, gix_object::Kind::Tree)?;
        let tree = TreeRef::from_bytes(&bytes, id.kind()).ok()?;
        let entry = tree.entries.iter().find(|entry| entry.filename == name.as_bytes())?;
        (id, mode) = (entry.oid.to_owned(), Some(entry.mode.value()));
    }
    Some(TreeEntry { id: id.into(), mode: mode? })
}
