//! Git's state as values: what a ref points to, what the index stages, and what the stash lists. Journals store these.

use std::fmt;

use gix_hash::ObjectId;
use serde::{Deserialize, Serialize};

pub const HEAD: &[u8] = b"HEAD";
pub const STASH: &[u8] = b"refs/stash";

/// An object's id, whose length has not been checked.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RawId(Vec<u8>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum RefTarget {
    Object(RawId),
    Symbolic(Vec<u8>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct ReflogEntry {
    pub id: RawId,
    pub message: Vec<u8>,
}

/// One of a file's entries in the index. It has several only during a conflict.
#[derive(Clone, Serialize, Deserialize)]
pub struct StagedVersion {
    pub stage: u8,
    pub mode: u32,
    pub id: RawId,
    /// `git add -N` made it.
    pub is_intended: bool,
    pub skips_work_tree: bool,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct IndexChange {
    pub name: Vec<u8>,
    pub old: Vec<StagedVersion>,
    pub new: Vec<StagedVersion>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum GitChange {
    Ref {
        name: Vec<u8>,
        old: Option<RefTarget>,
        new: Option<RefTarget>,
    },
    Index(Vec<IndexChange>),
    /// Each whole, oldest first.
    Stash {
        old: Vec<ReflogEntry>,
        new: Vec<ReflogEntry>,
    },
}

impl RawId {
    pub fn checked(&self) -> Option<ObjectId> {
        ObjectId::try_from(&self.0[..]).ok()
    }

    pub fn from_hex(text: &[u8]) -> Option<Self> {
        ObjectId::from_hex(text).ok().map(Self::from)
    }

    /// The id of this length that stands for nothing.
    pub fn null(&self) -> Self {
        Self(vec![0; self.0.len()])
    }
}

impl From<ObjectId> for RawId {
    fn from(id: ObjectId) -> Self {
        Self(id.as_bytes().to_vec())
    }
}

impl fmt::Display for RawId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|byte| write!(formatter, "{byte:02x}"))
    }
}

impl RefTarget {
    pub fn object(&self) -> Option<&RawId> {
        if let Self::Object(id) = self { Some(id) } else { None }
    }
}

impl fmt::Display for RefTarget {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Object(id) => write!(formatter, "{:.12}", id.to_string()),
            Self::Symbolic(name) => formatter.write_str(&String::from_utf8_lossy(name)),
        }
    }
}

/// Whether a sparse checkout leaves this file out.
pub fn is_left_out(versions: &[StagedVersion]) -> bool {
    versions.iter().any(|version| version.skips_work_tree)
}

/// The flags say nothing of what is staged.
impl PartialEq for StagedVersion {
    fn eq(&self, other: &Self) -> bool {
        (self.stage, self.mode, &self.id) == (other.stage, other.mode, &other.id)
    }
}

impl StagedVersion {
    /// A submodule's commit lies in another repository, and a partial clone lacks what it has not checked out.
    pub fn blob(&self) -> Option<&RawId> {
        (self.mode != 0o160_000 && !self.is_intended && !self.skips_work_tree).then_some(&self.id)
    }
}

impl GitChange {
    /// The objects that its new value names.
    pub fn new_objects(&self) -> Vec<&RawId> {
        match self {
            Self::Ref { new, .. } => new.iter().filter_map(RefTarget::object).collect(),
            Self::Index(changes) => {
                changes.iter().flat_map(|change| &change.new).filter_map(StagedVersion::blob).collect()
            }
            Self::Stash { old, new } => {
                new.iter().filter(|stash| !old.contains(stash)).map(|stash| &stash.id).collect()
            }
        }
    }
}

/// Whether git would take this for a ref. Any other file of such a place is saved as a file.
pub fn is_ref_name(name: &[u8]) -> bool {
    name == HEAD
        || (name.starts_with(b"refs/") && <&gix_ref::FullNameRef>::try_from(gix_object::bstr::BStr::new(name)).is_ok())
}
