//! Hears from the watch: hands connections to the gate and questions to the guard, and notes what the walls are about to refuse.
//!
//! The notes only explain a failure. Reads are not watched in an ordinary run, so there the paths on each
//! command line stand in for them.

use std::collections::{BTreeSet, VecDeque};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use broker::Door;
use profiles::{Loaded, Patterns};
use runtime::{Caller, Change, Destination, Exec, Intent, Ruling, Walls, Watcher};

use super::mentions::mentions;
use super::published;
use crate::context::Context;
use crate::guard::Guard;
use crate::plan::reach::{Finding, Reach};

/// The oldest make way.
const MAX_REFUSALS: usize = 512;

#[derive(Clone)]
pub struct Witness {
    door: Door,
    guard: Arc<Guard>,
    notes: Arc<Mutex<Notes>>,
}

struct Notes {
    reach: Reach,
    home: PathBuf,
    scratch: Patterns,
    /// Every read is seen, and counts.
    learns: bool,
    refused: VecDeque<(PathBuf, Intent)>,
    loopback_ports: BTreeSet<u16>,
}

#[derive(Default)]
pub struct Denials {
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
    pub fn new(door: Door, guard: Arc<Guard>, walls: &Walls, learns: bool, context: &Context, loaded: &Loaded) -> Self {
        let notes = Notes {
            reach: Reach::of(walls),
            home: context.named_home.clone(),
            scratch: loaded.profile.files.scratch.clone(),
            learns,
            refused: VecDeque::new(),
            loopback_ports: BTreeSet::new(),
        };
        Self { door, guard, notes: Arc::new(Mutex::new(notes)) }
    }

    pub fn denials(&self, loaded: &Loaded) -> Denials {
        let notes = self.notes();
        // What the session went on to make for itself was no obstacle after all.
        let files = notes.refused.iter().filter_map(|(path, intent)| notes.refusal(path, *intent)).collect();
        let mut host_ports: Vec<u16> = notes.loopback_ports.iter().copied().collect();
        if !host_ports.is_empty() {
            let (listening, own) = (published::ports_listening_on_the_host(), &loaded.profile.network.publish);
            host_ports.retain(|port| listening.contains(port) && !own.iter().any(|own| own.on_host == *port));
        }
        Denials { files, host_ports }
    }

    fn notes(&self) -> MutexGuard<'_, Notes> {
        self.notes.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Watcher for Witness {
    fn connected(&self, stream: TcpStream, destination: Destination) {
        match destination {
            Destination::Address(address) => self.door.admit(stream, address),
            Destination::Proxy => self.door.admit_to_proxy(stream),
            Destination::Resolver => self.door.admit_to_resolver(stream),
        }
    }

    fn dials_loopback(&self, port: u16) {
        self.notes().loopback_ports.insert(port);
    }

    fn uses(&self, path: &Path, intent: Intent) {
        let mut notes = self.notes();
        if notes.learns || !matches!(intent, Intent::Look | Intent::Read) {
            notes
                .add(path, intent)
                .filter(|_| intent == Intent::Read)
                .iter()
                .for_each(|secret| self.guard.note_secret(secret));
        }
    }

    fn runs(&self, exec: Exec, caller: &Caller) -> Ruling {
        let mut notes = self.notes();
        for (path, is_read) in if notes.learns { Vec::new() } else { mentions(&exec, &notes.home) } {
            notes.add(&path, Intent::Read).filter(|_| is_read).iter().for_each(|secret| self.guard.note_secret(secret));
        }
        self.guard.runs(exec, caller)
    }

    fn changes(&self, change: Change, caller: &Caller) -> Ruling {
        self.guard.changes(&change, caller)
    }

    fn reads(&self, path: &Path, caller: &Caller) -> Ruling {
        self.guard.reads(path, caller)
    }

    fn warn(&self, message: &str) {
        self.door.report(message);
    }
}

impl Notes {
    /// Returns its real path, if it is a masked one.
    fn add(&mut self, path: &Path, intent: Intent) -> Option<PathBuf> {
        if !self.learns && self.reach.is_plainly_granted(path, intent) {
            return None;
        }
        let Some(FileRefusal { path, finding, .. }) = self.refusal(path, intent) else {
            if intent == Intent::Write {
                self.reach.note_made(path);
            }
            return None;
        };
        self.refused.retain(|(known, known_intent)| (known, *known_intent) != (&path, intent));
        self.refused.drain(..usize::from(self.refused.len() == MAX_REFUSALS));
        self.refused.push_back((path.clone(), intent));
        (finding == Finding::Secret).then_some(path)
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
