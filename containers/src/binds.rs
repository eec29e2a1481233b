//! What a bind mount may show, beyond what the session says of it.

use std::path::{Path, PathBuf};

use crate::error::{BindRefusal, Result};
use crate::{BindSource, Containers};

const MAX_PATH: usize = 4096;
/// The host's servers listen in these, and no wall keeps a container from a socket that it can see.
const PLACES_OF_SOCKETS: [&str; 4] = ["/run/dbus", "/run/user", "/run/systemd", "/tmp/.X11-unix"];

impl Containers {
    pub(crate) fn bind_source(&self, path: &Path, is_writable: bool, creates: bool) -> Result<BindSource> {
        let engine = self.engine()?.socket.canonicalize().ok();
        let others = ["XDG_RUNTIME_DIR", "SSH_AUTH_SOCK"].into_iter().filter_map(std::env::var_os).map(PathBuf::from);
        let places = PLACES_OF_SOCKETS.map(PathBuf::from).into_iter().chain(others).chain(engine);
        let places = Vec::from_iter(places.filter(|place| place.is_absolute()));
        let holds_sockets = |source: &BindSource| {
            let overlaps =
                |folder: &PathBuf| places.iter().any(|own| own.starts_with(folder) || folder.starts_with(own));
            source.is_folder && source.on_host.as_ref().is_some_and(overlaps)
        };
        match path.as_os_str().len() {
            ..MAX_PATH => self.session.check_bind(path, is_writable, creates),
            _ => Err(BindRefusal::Unusable(std::io::ErrorKind::InvalidFilename.into())),
        }
        .and_then(|source| if holds_sockets(&source) { Err(BindRefusal::Sockets) } else { Ok(source) })
        .map_err(|refusal| refusal.of(path))
    }
}
