//! Keeps an image's home from one session to the next, in a volume of the engine's. There is one for each private home
//! and name of an image.

use std::fs;
use std::io;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};

use super::Container;

/// Where the volume is while the image's own home is copied into it.
const DESTINATION: &str = "/stockade-home";

impl Container {
    /// The flag that mounts the volume at `home`. `private_home` is the one that a session with no image would have.
    pub(super) fn keep_home(&self, home: &Path, private_home: &Path) -> Result<String> {
        let repository = self
            .name
            .rsplit_once(':')
            .filter(|(_, tag)| !tag.contains('/'))
            .map_or(self.name.as_str(), |(name, _)| name);
        let key =
            ledger::digest(format!("{:?}", (private_home, repository, self.identity.ids, self.engine.word)).as_bytes());
        let (volume, note) =
            (format!("stockade-home-{key:.16}"), private_home.with_added_extension(format!("image-{key:.16}")));
        let flag = |at: &Path| {
            format!("--mount=type=volume,source={volume},\"target={}\"", at.display().to_string().replace('"', "\"\""))
        };
        // The engine fills a new volume from the image. What a later version of the image has there is copied over it.
        if fs::read_to_string(&note).is_ok_and(|earlier| earlier != self.image.id) {
            let flags = [&self.identity.flags[..], &[flag(DESTINATION.as_ref())]].concat();
            let output = self
                .engine
                .run(&self.image, &self.folder, &flags, "refresh-home")?
                .output()
                .context("cannot run the engine")?;
            ensure!(
                output.status.success(),
                "cannot bring the image's home up to date: {:.1000}\nTo start afresh, run `{} volume rm {volume}`, and remove {}.",
                String::from_utf8_lossy(&output.stderr).trim(),
                self.engine.word,
                note.display()
            );
        }
        fs::create_dir_all(note.parent().unwrap_or(&note)).and_then(|()| fs::write(&note, &self.image.id))?;
        Ok(flag(home))
    }
}

/// Runs inside, as the image's user.
pub fn refresh_home() -> io::Result<()> {
    copy_over(std::env::var_os("HOME").ok_or(io::ErrorKind::NotFound)?.as_ref(), DESTINATION.as_ref())
}

fn copy_over(from: &Path, to: &Path) -> io::Result<()> {
    for entry in fs::read_dir(from)? {
        let entry = entry?;
        let (kind, target) = (entry.file_type()?, to.join(entry.file_name()));
        if !target.symlink_metadata().is_ok_and(|status| status.is_dir()) {
            let _ = fs::remove_file(&target);
        }
        let copied = match () {
            () if kind.is_dir() => fs::create_dir_all(&target).and_then(|()| copy_over(&entry.path(), &target)),
            () if kind.is_symlink() => std::os::unix::fs::symlink(entry.path().read_link()?, &target),
            () if kind.is_file() => fs::copy(entry.path(), &target).map(drop),
            () => Ok(()),
        };
        // An image may have left files of root's there, which its user could not change anyway.
        copied.or_else(|error| if error.kind() == io::ErrorKind::PermissionDenied { Ok(()) } else { Err(error) })?;
    }
    Ok(())
}
