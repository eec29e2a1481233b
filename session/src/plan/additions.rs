//! What the user's own agent and desk add to a plan. They are worked out first, and are plain data here.

use std::path::PathBuf;

use runtime::Mount;

#[derive(Default)]
pub struct Additions {
    pub mounts: Vec<Mount>,
    /// Paths of the host's home that are granted, as they are spelled there.
    pub named_grants: Vec<PathBuf>,
    /// In place of the profile's `[files.provide]` for the same path. With no text, the private home has that file.
    pub provided: Vec<(PathBuf, Option<String>)>,
    /// Sealed files of the workspace, each with the content of the copy that the session gets instead.
    pub copies: Vec<(PathBuf, Vec<u8>)>,
    pub variables: Vec<(String, String)>,
    /// It comes first on `PATH`.
    pub programs: Option<PathBuf>,
    pub git_config: String,
}
