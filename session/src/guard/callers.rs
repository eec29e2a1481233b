//! Who makes a change: a process of the session's, or one in a container of its own.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};

use runtime::CallingProcess;

pub trait Caller {
    /// It tells this caller from the one before.
    fn id(&self) -> i32;

    fn arguments(&self) -> Vec<OsString>;

    fn container(&self) -> Option<&str> {
        None
    }
}

/// As its container's shim reports it.
#[derive(Hash)]
pub struct ContainerProcess<'a> {
    pub container: &'a str,
    pub process: i32,
    pub arguments: Vec<OsString>,
}

impl Caller for CallingProcess {
    fn id(&self) -> i32 {
        self.id()
    }

    fn arguments(&self) -> Vec<OsString> {
        self.arguments()
    }
}

impl Caller for ContainerProcess<'_> {
    /// It is negative, as no process id of the host is.
    fn id(&self) -> i32 {
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        hasher.finish() as i32 | i32::MIN
    }

    fn arguments(&self) -> Vec<OsString> {
        self.arguments.clone()
    }

    fn container(&self) -> Option<&str> {
        Some(self.container)
    }
}
