//! Tells whether a path that a session wants to create would be sealed or secret. The walls cover only those that
//! exist.

use std::path::{Path, PathBuf};

use profiles::Files;

use crate::journal::beneath;
use crate::stand_in::is_settings;
use crate::sweep::is_hook;
use crate::{JournalHeader, JournalScope};

#[derive(Clone, Copy, PartialEq)]
pub enum Class {
    Sealed,
    Secret,
}

pub struct Classes {
    pub scope: JournalScope,
    files: Files,
    absent_seals: Vec<PathBuf>,
}

impl Classes {
    pub fn of(header: &JournalHeader, scope: &JournalScope) -> Self {
        Self {
            scope: scope.clone(),
            files: header.files(),
            absent_seals: header.absent_seals.iter().map(Into::into).collect(),
        }
    }

    /// One that `was_there` at the start, and that has no cover, is a tracked file.
    pub fn barring(&self, path: &Path, is_folder: bool, was_there: impl Fn(&Path) -> bool) -> Option<Class> {
        let is_absent_seal = self.absent_seals.iter().any(|sealed| beneath(path, sealed).is_some());
        let class = match self.scope.relative(path) {
            _ if is_absent_seal => Class::Sealed,
            _ if self.scope.is_gits(path) => {
                let is_in_hooks = path
                    .parent()
                    .is_some_and(|folder| folder.ends_with("hooks") && !folder.iter().any(|name| name == "refs"));
                (is_in_hooks && is_hook(path)).then_some(Class::Sealed)?
            }
            Some(relative) if self.files.sealed.reaches(relative, is_folder) => Class::Sealed,
            Some(_) if is_settings(path) => return None,
            // In a folder of the session's own it is a fixture, or part of something unpacked.
            Some(relative) if !is_folder && self.files.secret.matches(relative, false) && was_there(path.parent()?) => {
                Class::Secret
            }
            _ => return None,
        };
        (!was_there(path) && (self.scope.covers(path) || is_absent_seal)).then_some(class)
    }
}
