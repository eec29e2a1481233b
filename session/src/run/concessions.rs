//! What a weaker mode cannot give. A default is given up and named. What the user asked for is a reason to refuse.

use std::collections::BTreeMap;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use profiles::Loaded;
use runtime::{Access, Isolation, Treatment};

use super::Request;
use crate::context::Context;
use crate::mode::Mode;
use crate::output::{plain, say};
use crate::plan::rules::SessionRules;
use crate::plan::{Grants, Plan};

const LANDLOCK: &str = "--isolation landlock";
const NO_WATCH: &str = "--no-watch";
const BOTH: &str = "--isolation landlock with --no-watch";
const MAX_PATHS_NAMED: usize = 8;

pub fn refuse_flags(request: &Request) -> Result<()> {
    let Request { mode, is_staged, learns, .. } = request;
    let advice = "Leave one of them out.";
    ensure!(
        !is_staged || mode.isolation == Isolation::Full,
        "--staged needs mounts of Stockade's own, which --image and {LANDLOCK} lack\n{advice}"
    );
    ensure!(!learns || mode.is_watched, "`learn` sees what is refused through the watch\nLeave {NO_WATCH} out.");
    Ok(())
}

pub fn refuse_excess(mode: &Mode, is_staged: bool, context: &Context, loaded: &Loaded, grants: &Grants) -> Result<()> {
    let refuse = |flag: &str, place: Option<String>, what: &str| match place {
        Some(place) => Err(profiles::Error::new(
            place,
            format!("{flag} cannot {what}\nTake that out, or use a machine where `stockade doctor` passes."),
        )),
        None => Ok(()),
    };
    let asked = |keys: &[&str]| loaded.own_place(keys, |entry| !entry.starts_with('!'));
    let asks_about = |rule: &str| loaded.own_place(&["review", "ask"], |entry| entry == rule);
    if mode.shares_the_host() {
        refuse(LANDLOCK, asked(&["files", "secret"]).or(asks_about("read-secret")), "mask a secret file")?;
        refuse(LANDLOCK, asked(&["files", "sealed"]), "seal a file")?;
        let outside_home =
            loaded.own_place(&["files", "provide"], |path| !Path::new(path).starts_with(&context.named_home));
        refuse(LANDLOCK, outside_home, "provide a file outside the home")?;
        refuse(LANDLOCK, asked(&["limits", "processes"]), "count a session's processes")?;
        refuse(LANDLOCK, asked(&["limits", "temporary"]), "limit the temporary folder")?;
        let carved = grants.0.iter().find(|grant| grant.access == Access::Read && grants.can_write(&grant.real));
        refuse(
            LANDLOCK,
            carved.map(|grant| grant.real.display().to_string()),
            "make a part of a writable folder read-only",
        )?;
    }
    if !mode.is_watched {
        refuse(NO_WATCH, asked(&["commands"]), "judge commands")?;
        refuse(NO_WATCH, asks_about("read-secret"), "ask about a read")?;
        let is_socket = |path: &&PathBuf| path.metadata().is_ok_and(|status| status.file_type().is_socket());
        let socket = grants.0.iter().map(|grant| &grant.real).find(is_socket);
        let socket = socket.filter(|_| runtime::confine::landlock_abi().is_ok_and(|abi| abi < 9));
        refuse(NO_WATCH, socket.map(|path| path.display().to_string()), "grant a socket before Linux 7.1")?;
    }
    // A staged session is judged when it is applied.
    if !mode.is_watched && !is_staged {
        refuse(NO_WATCH, asked(&["files", "guarded"]), "hold an edit for review, but with --staged")?;
        refuse(
            NO_WATCH,
            loaded.own_place(&["git", "on_protected"], |value| value == "deny"),
            "refuse edits on a branch, but with --staged",
        )?;
        refuse(NO_WATCH, asked(&["limits", "journal"]), "keep a journal")?;
    }
    if !mode.has_gate() {
        refuse(BOTH, loaded.profile.has_network().then(|| loaded.place(&["hosts"])), "reach any host")?;
        refuse(BOTH, asked(&["network", "publish"]), "publish a port")?;
    }
    Ok(())
}

pub fn refuse_command_rules(mode: &Mode, rules: &SessionRules) -> Result<()> {
    let rules =
        (!mode.is_watched && rules.has_files).then(|| rules.book.rules()).transpose().map_err(anyhow::Error::msg)?;
    match rules.as_ref().and_then(|rules| rules.about_commands()) {
        Some((id, file)) => bail!(
            "the rule `{id}` in {file} is about commands or files, and {NO_WATCH} cannot judge commands\nTake it out, or use a machine where `stockade doctor` passes."
        ),
        None => Ok(()),
    }
}

/// Each by a name that stays, with what it means for this session.
pub fn given_up(mode: &Mode, plan: &Plan, context: &Context) -> BTreeMap<String, String> {
    let (abi, mut lost) = (plan.walls.landlock_abi, Vec::<(&str, String)>::new());
    let listed = |paths: Vec<&Path>| {
        let more = (paths.len() > MAX_PATHS_NAMED).then(|| format!("and {} more", paths.len() - MAX_PATHS_NAMED));
        let names = Vec::from_iter(paths.iter().take(MAX_PATHS_NAMED).map(|path| context.shown(path)).chain(more));
        if names.is_empty() { "none here".into() } else { names.join(", ") }
    };
    if mode.shares_the_host() {
        let (masks, seals): (Vec<_>, Vec<_>) =
            plan.protection.covers.iter().partition(|cover| cover.treatment == Treatment::Mask);
        let [masks, seals] =
            [masks, seals].map(|covers| listed(covers.iter().map(|cover| cover.at.as_path()).collect()));
        lost.push(("masks", format!("secret files can be read, and so can any token in git's config: {masks}")));
        let who = if mode.is_watched { "hostile code" } else { "any program" };
        lost.push(("seals", format!("{who} can change the files that the host obeys: {seals}")));
        let servers = if mode.has_gate() { ". Its servers are on the host's loopback" } else { "" };
        let signals = if abi < 6 { ", and can signal yours" } else { "" };
        lost.push(("namespaces", format!("it sees the host's processes{signals}, and which files exist{servers}")));
        if plan.walls.overrides_permissions {
            lost.push((
                "capabilities",
                "in another user's workspace root keeps CAP_DAC_OVERRIDE, within the same bounds".into(),
            ));
        }
        if !plan.unprovided.is_empty() {
            lost.push((
                "settings",
                format!("these are not provided: {}", listed(plan.unprovided.iter().map(AsRef::as_ref).collect())),
            ));
        }
    }
    if !mode.is_watched {
        lost.push(("commands", "none is logged, looked at or held for review".into()));
        if plan.walls.stage.is_none() {
            lost.push((
                "undo",
                "no change can be undone, and an edit of guarded files is reviewed only if it is pushed".into(),
            ));
        }
        lost.extend((!mode.shares_the_host()).then(|| ("git-config", "git cannot save its config".into())));
        lost.extend((abi < 9).then(|| ("sockets", "no Unix socket can be made".into())));
    }
    if !mode.has_gate() {
        lost.push(("network", "there is none, not even loopback".into()));
        lost.push(("modes", "the modes and times of your files can be changed anywhere".into()));
    }
    lost.into_iter().map(|(name, text)| (name.into(), text)).collect()
}

pub fn tell(mode: &Mode, given_up: &BTreeMap<String, String>) {
    let flags = match (mode.shares_the_host(), mode.is_watched) {
        (false, true) => return,
        (true, true) => LANDLOCK,
        (false, false) => NO_WATCH,
        (true, false) => BOTH,
    };
    let lines: String = given_up.iter().map(|(name, text)| format!("\n- {name}: {}", plain(text))).collect();
    say(&format!("{flags} gives up these defaults{lines}"));
}
