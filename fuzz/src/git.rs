//! A push's updates, and its pack with all that is then done to its objects.

use std::io::Write;

use gix_hash::{Kind as Hash, ObjectId};
use gix_object::Kind;
use policy::git::wire::{Advertisement, FLUSH, Push, line};
use policy::git::{self, Object, Pack, Sources};

pub fn push(bytes: &[u8]) -> bool {
    let _ = (Advertisement::parse(bytes).map(|listing| listing.request(&[], &[], true)), git::read_batch(bytes));
    let Ok(Some((push, length))) = Push::parse(bytes) else { return false };
    let sent = push.encode();
    assert_eq!(Push::parse(&sent), Ok(Some((push.clone(), sent.len()))));
    let report = push.report(&push.rejection("why", |_| "no".into()));
    assert_eq!(report.map(|lines| lines.len()), Some(push.updates.len() + 1));
    push.report(&bytes[length..]);
    true
}

pub fn pushes() -> Vec<Vec<u8>> {
    let [old, new] = ["1", "2"].map(|digit| digit.repeat(40));
    let update = format!("{old} {new} refs/heads/topic\0 report-status side-band-64k push-options");
    vec![
        [
            &line(format!("shallow {old}").as_bytes()),
            &line(update.as_bytes()),
            FLUSH,
            &line(b"ci.skip"),
            FLUSH,
            b"PACK",
        ]
        .concat(),
    ]
}

/// Neither zlib nor a hash can be guessed through. So the input is entries of a type, a length and plain bytes, in
/// which 0xff stands for the id of the entry before, and 0xfe for that id in hex. The last entry is what is pushed.
pub fn pack(bytes: &[u8]) -> bool {
    let _ = Pack::read(bytes, Hash::Sha1);
    let mut entries = Vec::new();
    let mut count = 0u32;
    let mut last = ObjectId::null(Hash::Sha1);
    let mut rest = bytes;
    while let [kind, length, tail @ ..] = rest
        && let Some((plain, tail)) = tail.split_at_checked((*length).into())
    {
        let fill = |byte: &u8| match byte {
            0xff => last.as_bytes().to_vec(),
            0xfe => last.to_string().into(),
            byte => vec![*byte],
        };
        let (data, kind): (Vec<u8>, _) = (plain.iter().flat_map(fill).collect(), kind % 8);
        entries.extend([
            0x80 | kind << 4 | data.len() as u8 & 15,
            0x80 | (data.len() >> 4) as u8,
            (data.len() >> 11) as u8,
        ]);
        entries.extend(if kind == 7 { last.as_bytes() } else { &[] });
        let mut deflating = flate2::write::ZlibEncoder::new(&mut entries, flate2::Compression::none());
        deflating.write_all(&data).and_then(|()| deflating.try_finish()).expect("memory can be written");
        drop(deflating);
        let kind = [Kind::Commit, Kind::Tree, Kind::Blob, Kind::Tag].get(usize::from(kind).wrapping_sub(1));
        last = kind.and_then(|kind| gix_object::compute_hash(Hash::Sha1, *kind, &data).ok()).unwrap_or(last);
        (count, rest) = (count + 1, tail);
    }
    let mut sources = OnlyPushed([b"PACK\0\0\0\x02", &count.to_be_bytes()[..], &entries].concat());
    let updates =
        [format!("{} {last} refs/tags/new", "0".repeat(40)), format!("{} {last} refs/heads/topic", "1".repeat(40))];
    let Ok(Some((push, _))) =
        Push::parse(&[&line(updates[0].as_bytes()), &line(updates[1].as_bytes()), FLUSH].concat())
    else {
        return false;
    };
    let repository = "forge.test/a/b".parse().expect("it is a repository");
    let bounds = crate::requests::bounds();
    git::push_operations(&push, &repository, bounds, &crate::Blank, &mut sources)
        .is_ok_and(|operations| operations.iter().any(|operation| operation.evidence.contains("+abc")))
}

pub fn packs() -> Vec<Vec<u8>> {
    let commit = b"tree \xfe\nauthor A <a> 1 +0000\ncommitter A <a> 1 +0000\n\none\n";
    let entries: [(u8, &[u8]); 6] = [
        (3, b"abc\n"),
        (7, b"\x04\x05\x90\x04\x01d"),
        (2, b"100644 ci.yml\0\xff"),
        (2, b"40000 guarded\0\xff"),
        (1, commit),
        (4, b"object \xfe\ntype commit\ntag new\n\n"),
    ];
    vec![entries.iter().flat_map(|(kind, data)| [&[*kind, data.len() as u8], *data].concat()).collect()]
}

struct OnlyPushed(Vec<u8>);

impl Sources for OnlyPushed {
    fn of_session(&mut self, _: &[ObjectId]) -> Vec<Object> {
        Vec::new()
    }

    fn ancestors_in_session(&mut self, _: &[ObjectId], _: usize) -> Vec<ObjectId> {
        Vec::new()
    }

    fn pushed(&mut self) -> Result<Pack, git::SourceError> {
        Pack::read(&self.0[..], Hash::Sha1).map_err(Into::into)
    }

    fn advertisement(&mut self) -> Result<Advertisement, git::SourceError> {
        Ok(Advertisement::default())
    }

    fn fetch(&mut self, _: Vec<u8>) -> Result<Pack, git::SourceError> {
        Err("no server".into())
    }
}
