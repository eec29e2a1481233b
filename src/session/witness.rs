//! Hears from the watch: hands connections to the gate, and notes what the walls are about to refuse.
//!
//! The notes only explain a failure. Reads are not watched in an ordinary run, so there the paths on each
//! command line stand in for them.

use std::collections::{BTreeSet, VecDeque};
use std::ffi::{OsStr, OsString};
use std::net::{SocketAddr, TcpStream};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use broker::Door;
use profiles::{Loaded, Patterns};
use runtime::{Intent, Walls, Watcher};

use super::published;
use crate::context::Context;
use crate::plan::reach::{Finding, Reach};

/// The oldest make way.
const MOST_REFUSALS: usize = 512;

/// What stands around a path in a script or an option.
const SEPARATORS: &[u8] = b" \t\n\"'`()<>|;&=,:";

#[derive(Clone)]
pub struct Witness {
    door: Door,
    notes: Arc<Mutex<Notes>>,
}

struct Notes {
    reach: Reach,
    home: PathBuf,
    scratch: Patterns,
    watches_reads: bool,
    refused: VecDeque<(PathBuf, Intent)>,
    loopback_ports: BTreeSet<u16>,
}

#[derive(Default)]
pub struct Sightings {
    /// Oldest first.
    pub files: Vec<FileRefusal>,
    /// Dialled on the session's loopback, though it is the host that listens there.
    pub host_ports: Vec<u16>,
}

pub struct FileRefusal {
    pub path: PathBuf,
    pub intent: Intent,
    pub finding: Finding,
}

impl Witness {
    pub fn new(door: Door, walls: &Walls, context: &Context, loaded: &Loaded) -> Self {
        let notes = Notes {
            reach: Reach::of(walls),
            home: context.named_home.clone(),
            scratch: loaded.profile.files.scratch.clone(),
            watches_reads: walls.watches_reads,
            refused: VecDeque::new(),
            loopback_ports: BTreeSet::new(),
        };
        Self { door, notes: Arc::new(Mutex::new(notes)) }
    }

    pub fn sightings(&self, loaded: &Loaded) -> Sightings {
        let notes = self.notes();
        // What the session went on to make for itself was no obstacle after all.
        let files = notes.refused.iter().filter_map(|(path, intent)| notes.refusal(path, *intent)).collect();
        let mut host_ports: Vec<u16> = notes.loopback_ports.iter().copied().collect();
        if !host_ports.is_empty() {
            let (listening, own) = (published::ports_listening_on_the_host(), &loaded.profile.network.publish);
            host_ports.retain(|port| listening.contains(port) && !own.iter().any(|own| own.on_host == *port));
        }
        Sightings { files, host_ports }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watcher for Witness {
    fn connected(&self, stream: TcpStream, destination: SocketAddr) {
        self.door.admit(stream, destination);
    }

    fn dials_loopback(&self, port: u16) {
        self.notes().loopback_ports.insert(port);
    }

    fn uses(&self, path: &Path, intent: Intent) {
        self.notes().add(path, intent);
    }

    fn runs(&self, arguments: &[OsString], directory: &Path) {
        let mut notes = self.notes();
        if notes.watches_reads {
            return;
        }
        for argument in arguments.iter().skip(1).map(|argument| argument.as_bytes()) {
            let words = argument.split(|byte| SEPARATORS.contains(byte)).filter(|word| word.len() < argument.len());
            for word in words.filter(|word| word.contains(&b'/') || word.starts_with(b".")).chain([argument]) {
                let in_home = word.strip_prefix(b"~/").or_else(|| word.strip_prefix(b"$HOME/"));
                let path = in_home.map_or(directory, |_| &notes.home).join(OsStr::from_bytes(in_home.unwrap_or(word)));
                notes.add(&path, Intent::Read);
            }
        }
    }

    fn warn(&self, message: &str) {
        self.door.report(message);
    }
}

impl Notes {
    fn add(&mut self, path: &Path, intent: Intent) {
        if !self.watches_reads && self.reach.is_plainly_granted(path, intent) {
            return;
        }
        match self.refusal(path, intent) {
            Some(FileRefusal { path, .. }) => {
                self.refused.retain(|(known, known_intent)| (known, *known_intent) != (&path, intent));
                self.refused.drain(..usize::from(self.refused.len() == MOST_REFUSALS));
                self.refused.push_back((path, intent));
            }
            None if intent == Intent::Write => self.reach.note_made(path),
            None => {}
        }
    }

    /// `None` also for what would fail, or do no harm, with no sandbox too.
    fn refusal(&self, path: &Path, intent: Intent) -> Option<FileRefusal> {
        let (path, finding) = self.reach.find(path, intent);
        if !finding.is_refusal() || finding == Finding::Unlisted(None) {
            return None;
        }
        // `mkdir -p` tries each folder on its way, and Python tries to cache beside every module.
        let is_cache = |folder: &Path| folder.file_name().is_some_and(|name| self.scratch.matches(name.as_ref(), true));
        let is_idle = intent == Intent::Write
            && ((path.is_dir() && self.reach.exists(&path))
                || (matches!(finding, Finding::ReadOnly(_)) && path.ancestors().take(2).any(is_cache)));
        // The C library tries this cache of names before every lookup.
        (!is_idle && !path.ends_with("nscd/socket")).then_some(FileRefusal { path, intent, finding })
    }
}
