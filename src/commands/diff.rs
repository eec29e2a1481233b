//! `stockade diff`.

use std::io::{self, IsTerminal, Write};
use std::path::Path;

use anyhow::{Context as _, Result};
use clap::Args;
use serde_json::json;
use session::changes::diff::unified;
use session::context::Context;
use session::output::{plain, plain_lines, print, print_json};
use session::timeline::selection::{Selection, headless_task};
use workspace::{FileKind, FileVersion, Fingerprint, Finished, Role, SnapshotEntry};

use super::ChangeChoice;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    choice: ChangeChoice,
    /// List each changed path as one JSON object a line
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Result<()> {
    let mut selection = Selection::find(&arguments.choice.words, false)?;
    // After a partial `apply`, the rest is still waiting.
    if let [task, id] = headless_task(&selection.session).as_slice()
        && task == "apply"
        && !selection.is_named
        && selection.context.journals().is_staged(id)
    {
        selection.session = selection.context.state.ledger().session(id);
    }
    let Some(journal) = selection.journal()? else { return Ok(()) };
    selection.check_paths(&journal)?;
    let mut changes = journal.changes(&selection.paths);
    changes.retain(|(path, _)| !journal.scope.is_gits(path) || is_told(path));
    for (path, entry) in changes {
        let shown = if arguments.json {
            list(&journal, &path, &entry)
        } else {
            show(&selection.context, &journal, &path, &entry)
        };
        shown.with_context(|| format!("cannot show {}", selection.context.shown(&path)))?;
    }
    Ok(())
}

/// Of git's own files, those that a person would know.
fn is_told(path: &Path) -> bool {
    let has = |name| path.iter().any(|own| own == name);
    !has("logs") && (has("refs") || ["HEAD", "index", "packed-refs", "config"].iter().any(|name| path.ends_with(name)))
}

fn list(journal: &Finished, path: &Path, entry: &SnapshotEntry) -> Result<()> {
    let now = Fingerprint::at(path)?;
    let (kept, other) =
        (entry.as_ref().map(|saved| &saved.fingerprint), journal.fingerprint(path).unwrap_or(now.as_ref()));
    let (old, new) = if journal.header.role == Role::Staged { (other, kept) } else { (kept, other) };
    let change = match (old, new) {
        (None, _) => "added",
        (_, None) => "removed",
        _ => "changed",
    };
    Ok(print_json(json!({
        "path": journal.scope.relative(path).unwrap_or(path).to_string_lossy(),
        "change": change,
        "kind": new.or(old).map(|fingerprint| policy::word(fingerprint.kind).to_lowercase()),
        "git": journal.scope.is_gits(path),
        "changed_since": journal.has_changed_since(path, now.as_ref()),
    }))?)
}

fn show(context: &Context, journal: &Finished, path: &Path, entry: &SnapshotEntry) -> Result<()> {
    let (name, now) = (context.shown(path), FileVersion::at(path)?);
    let kept = entry.as_ref().map(|saved| journal.snapshot.version(saved)).transpose()?;
    if journal.has_changed_since(path, now.as_ref().map(|now| &now.fingerprint)) {
        print(format!("# {name} has changed since the session, and this compares it as it is now"))?;
    }
    let (old, new) = if journal.header.role == Role::Staged { (now, kept) } else { (kept, now) };
    let is_folder = |version: &Option<FileVersion>| {
        version.as_ref().is_none_or(|version| version.fingerprint.kind == FileKind::Folder)
    };
    let text = match (&old, &new) {
        _ if old == new => return Ok(()),
        _ if journal.scope.is_gits(path) && is_folder(&old) && is_folder(&new) => return Ok(()),
        _ if journal.scope.is_gits(path) => format!("# {name}: {}\n", in_git(old.as_ref(), new.as_ref())),
        (None, _) if is_folder(&new) => format!("# {name}/ is a new folder\n"),
        (_, None) if is_folder(&old) => format!("# {name}/ is removed\n"),
        _ => unified(&name, old.as_ref(), new.as_ref()),
    };
    // A pipe gets what `git apply` can read.
    Ok(if io::stdout().is_terminal() { print(plain_lines(&text)) } else { io::stdout().write_all(text.as_bytes()) }?)
}

fn in_git(old: Option<&FileVersion>, new: Option<&FileVersion>) -> String {
    let line = |version: Option<&FileVersion>| match version {
        None => Some("nothing".to_owned()),
        Some(version) => {
            let text =
                str::from_utf8(version.bytes.as_ref()?).ok()?.strip_suffix('\n').filter(|text| !text.contains('\n'))?;
            Some(plain(&text.strip_prefix("ref: ").map_or_else(|| format!("{text:.12}"), str::to_owned)))
        }
    };
    line(old).zip(line(new)).map_or("changed".into(), |(old, new)| format!("{old} -> {new}"))
}
