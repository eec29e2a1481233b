//! The journal: each version of a file that a session replaced or left, and each value that it changed in git.
//!
//! One is a folder, with a `header`, its `records` and their `content`. The folder's name ends in `.open` until the
//! session has ended. `saving` acts before each change, `settling` after it, and `ending` at the end or after a crash.

mod checkpoints;
pub(crate) mod content;
mod ending;
mod file_stamp;
mod fingerprint;
mod finished;
mod git_files;
mod git_values;
mod hard_links;
mod header;
mod moved_scratch;
pub(crate) mod record;
mod restore;
mod rewrite;
mod saving;
mod scope;
mod settling;
mod spare;
mod stage;
mod state;
mod store;
mod version1;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use profiles::Patterns;

use self::checkpoints::Checkpoints;
use self::content::Content;
pub use self::content::{Saved, SnapshotEntry};
pub use self::file_stamp::{FileStamp, Time, identity, time_of};
pub use self::fingerprint::{FileKind, FileVersion, Fingerprint};
pub use self::finished::{Finished, is_named, work_in_the_way};
pub use self::git_files::GitFileChange;
pub use self::header::{JournalHeader, Role};
pub use self::record::Author;
use self::record::RecordWriter;
pub(crate) use self::restore::set_owner;
pub use self::saving::{ContentOrigin, Effect};
use self::saving::{Pending, Tracked};
pub use self::scope::{JournalScope, beneath};
pub use self::settling::SharedJournal;
pub use self::state::{Snapshot, State, kind};
pub use self::store::{Journals, Trimmed};
use crate::{Error, failed, nofollow};

pub struct Journal {
    pub id: String,
    pub header: JournalHeader,
    pub scope: JournalScope,
    /// Where it will be once it is finished.
    folder: PathBuf,
    cap: u64,
    generated: Patterns,
    /// Nothing is made until changes are expected.
    files: Option<JournalFiles>,
    /// Each path as it was before the session first changed it.
    pub(crate) first: Snapshot,
    tracked: HashMap<PathBuf, Tracked>,
    /// The changes that were announced, and whose result is not yet recorded.
    pending: HashMap<PathBuf, Pending>,
    /// What was saved ahead of a destructive command.
    doomed: Snapshot,
    checkpoints: Checkpoints,
    pub git: git_values::GitTracker,
    /// Where each of the user's files that the session has moved was at first.
    moved: HashMap<PathBuf, PathBuf>,
    hard_links: hard_links::HardLinks,
    /// What Stockade itself has written. After a crash that is late, and still no work of the user's.
    pub(crate) restored: HashSet<PathBuf>,
    /// For an undo: the paths that hold work of a session whose end has yet to judge it.
    pub unjudged: HashSet<PathBuf>,
    /// After a crash: what Stockade itself was about to write.
    planned: Vec<(PathBuf, State, State)>,
    /// Without any, the journal is not kept.
    has_changes: bool,
}

struct JournalFiles {
    records: RecordWriter,
    content: Arc<Content>,
}

impl JournalFiles {
    /// Fails with `WouldBlock` if another process has them open.
    fn open(folder: &Path) -> io::Result<Self> {
        let open = |name| {
            File::options().read(true).write(true).create(true).truncate(false).mode(0o600).open(folder.join(name))
        };
        let records = open("records")?;
        let length = records.metadata()?.len();
        Ok(Self { records: RecordWriter::new(records, length)?, content: Content::of(open("content")?)? })
    }

    fn is_unused(&self) -> bool {
        self.records.is_unused() && self.content.is_empty()
    }

    /// The content goes first, so that no record on the disk lacks it.
    fn sync(&mut self) -> io::Result<()> {
        self.content.sync()?;
        self.records.flush()?;
        self.records.file.sync_data()
    }
}

impl Journal {
    fn new(folder: PathBuf, id: &str, header: JournalHeader, cap: u64) -> Self {
        Self {
            id: id.into(),
            scope: header.scope(),
            generated: Patterns::from_texts(&header.classes[4]),
            header,
            folder,
            cap,
            files: None,
            first: Snapshot::new(),
            tracked: HashMap::new(),
            pending: HashMap::new(),
            doomed: Snapshot::new(),
            checkpoints: Checkpoints::default(),
            git: git_values::GitTracker::default(),
            moved: HashMap::new(),
            hard_links: hard_links::HardLinks::default(),
            restored: HashSet::new(),
            unjudged: HashSet::new(),
            planned: Vec::new(),
            has_changes: false,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.files.is_none()
    }

    /// Call this before a command starts. The watch may miss all that it does, and it must still be swept, even after a
    /// crash.
    pub fn expect_changes(&mut self) -> Result<(), Error> {
        let open = self.open_folder();
        self.files().map(drop).map_err(failed("begin the journal", &open))
    }

    /// Adds sealed paths that a new grant could make, so that the sweep looks at them, even after a crash.
    pub fn expect_absent(&mut self, seals: &[PathBuf]) -> Result<(), Error> {
        self.header.absent_seals.extend(seals.iter().map(Into::into));
        self.header.absent_seals.sort();
        self.header.absent_seals.dedup();
        self.expect_changes()?;
        let open = self.open_folder();
        self.header.save(&open).map_err(failed("write the journal", &open))
    }

    /// `None` if the session has not touched it.
    pub fn before(&self, path: &Path) -> Option<&SnapshotEntry> {
        self.first.get(path)
    }

    pub fn has_made(&self, path: &Path) -> bool {
        matches!(self.before(path), Some(None))
    }

    pub fn was_there(&self, path: &Path) -> bool {
        self.before(path).map_or_else(|| nofollow::is_there(path), Option::is_some)
    }

    pub fn touched(&self) -> impl Iterator<Item = &PathBuf> {
        self.first.keys()
    }

    /// All that is written so far.
    pub(crate) fn records(&self) -> io::Result<Vec<record::Record>> {
        let Some(JournalFiles { records, content }) = &self.files else { return Ok(Vec::new()) };
        record::read_backward(&records.file, records.length, content, |_| false)
    }

    /// All journals of its workspace, and how much of this one is written.
    pub(crate) fn place(&self) -> (Journals, u64) {
        let length = self.files.as_ref().map_or(0, |files| files.records.length);
        (Journals(self.folder.parent().unwrap_or(&self.folder).to_owned()), length)
    }

    fn open_folder(&self) -> PathBuf {
        self.folder.with_extension("open")
    }

    fn files(&mut self) -> io::Result<&mut JournalFiles> {
        let files = self.files.take().map_or_else(|| self.create(), Ok)?;
        Ok(self.files.insert(files))
    }

    /// The header comes last: by then the lock shows that this is no crashed session's.
    fn create(&self) -> io::Result<JournalFiles> {
        let open = self.open_folder();
        if let Some(files) = spare::reuse(&open, &self.header.encode()?) {
            return Ok(files);
        }
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&open)?;
        let files = JournalFiles::open(&open)?;
        self.header.save(&open).map(|()| files)
    }
}
