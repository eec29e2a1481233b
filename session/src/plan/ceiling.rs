//! The parts of a company's bounds that no profile shows: the workspace, what is found unasked, and rules about paths.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use nix::unistd::{User, geteuid};
use policy::Rules;
use profiles::{Ceiling, Loaded, Verb};
use runtime::Access;

use crate::context::Context;
use crate::output::{bulleted, say};

/// Of one granted folder, that are put to the rules.
const MAX_ENTRIES_CHECKED: usize = 50_000;
const MAX_NAMED: usize = 5;

pub fn check_workspace(context: &Context, loaded: &Loaded) -> Result<()> {
    check_home(context, loaded)?;
    let root = &context.workspace.root;
    match loaded.ceilings.iter().find(|ceiling| !ceiling.has_workspace(root)) {
        Some(ceiling) => bail!(ceiling.refusal(&format!("have {} for its workspace", root.display()))),
        None => Ok(()),
    }
}

/// A ceiling's `~` comes from `$HOME`, which must not move it.
fn check_home(context: &Context, loaded: &Loaded) -> Result<()> {
    let uses_home = |ceiling: &&Ceiling| {
        let lists = [&ceiling.settings.workspaces, &ceiling.settings.read, &ceiling.settings.write];
        lists.into_iter().flatten().flatten().any(|folder| folder.starts_with(&context.named_home))
    };
    let Some(ceiling) = loaded.ceilings.iter().find(uses_home) else { return Ok(()) };
    let own = User::from_uid(geteuid()).ok().flatten().and_then(|account| account.dir.canonicalize().ok());
    match own.filter(|own| *own != context.home) {
        Some(own) => bail!(
            "the ceiling in {} names folders in your home, and HOME is not your account's home\nSet HOME to {}.",
            ceiling.source,
            own.display()
        ),
        None => Ok(()),
    }
}

/// For the folders that a variable or the user's settings lead to. Returns those that a ceiling keeps out, and says so.
pub fn kept_out<'p>(found: impl Iterator<Item = &'p Path>, context: &Context, loaded: &Loaded) -> BTreeSet<PathBuf> {
    let objection = |real: &Path| {
        loaded
            .ceilings
            .iter()
            .find(|ceiling| !real.starts_with(&context.workspace.root) && !ceiling.has_path(real, false))
    };
    let all = BTreeSet::from_iter(found.filter(|real| objection(real).is_some()).map(Path::to_owned));
    let outermost = all.iter().filter(|path| !path.ancestors().skip(1).any(|folder| all.contains(folder)));
    let named = Vec::from_iter(outermost.map(|path| path.display().to_string()));
    // The same words at every start would teach people to read none.
    let is_new = || {
        let folder = context.state.root.join("told");
        let mark = folder.join(&ledger::digest(named.join("\0").as_bytes())[..24]);
        let was_told = mark.exists();
        let _ = context.state.create(&folder).map(|()| std::fs::write(mark, ""));
        !was_told
    };
    if let Some(ceiling) = all.first().and_then(|path| objection(path)).filter(|_| is_new()) {
        say(&format!(
            "note: these tools or settings are left out, since the ceiling in {} does not let a session read them\n{}{}",
            ceiling.source,
            bulleted(named.into_iter(), MAX_NAMED),
            ceiling.whom_to_ask()
        ));
    }
    all
}

/// No rule sees a read, so a path that a company's rule forbids must not be granted at all.
fn check_path(rules: &Rules, real: &Path, access: Access) -> Result<()> {
    let verbs: &[_] = if access == Access::Write { &[Verb::Read, Verb::Write, Verb::Delete] } else { &[Verb::Read] };
    let mut queue = std::collections::VecDeque::from([real.to_owned()]);
    for _ in 0..if rules.may_forbid_paths() { MAX_ENTRIES_CHECKED } else { 0 } {
        let Some(path) = queue.pop_front() else { break };
        if let Some(rule) = verbs.iter().find_map(|verb| rules.forbidding(*verb, &path.to_string_lossy())) {
            bail!(
                "cannot grant {}: the rule `{}` forbids {}. {}\nGrant less, or ask whoever keeps {}.",
                real.display(),
                rule.id,
                path.display(),
                rule.why,
                rule.file
            );
        }
        if !path.is_symlink() {
            queue.extend(path.read_dir().into_iter().flatten().flatten().map(|entry| entry.path()));
        }
    }
    Ok(())
}

/// For the paths that the profile names outside the workspace, less the built-in toolchains.
pub fn check_paths(rules: &Rules, context: &Context, loaded: &Loaded) -> Result<()> {
    let files = &loaded.profile.files;
    let is_own =
        |path: &&PathBuf| loaded.own_place(&["files", "read_if_present"], |entry| Path::new(entry) == *path).is_some();
    let read = files.read.iter().chain(files.read_if_present.iter().filter(is_own)).map(|path| (path, Access::Read));
    for (path, access) in read.chain(files.write.iter().map(|path| (path, Access::Write))) {
        if let Some(real) = path.canonicalize().ok().filter(|real| !real.starts_with(&context.workspace.root)) {
            check_path(rules, &real, access)?;
        }
    }
    Ok(())
}
