//! What one ceiling lets users add, and another does not.

use std::path::PathBuf;

use super::{LimitKey, Widening, WideningKind};
use crate::CeilingSettings;
use crate::values::VariablePattern;

/// In place of the entries of a list that is left out.
const UNBOUNDED: &str = "";

pub fn between_ceilings(old: Option<&CeilingSettings>, new: Option<&CeilingSettings>) -> Vec<Widening> {
    let widening = |key: &str, what: String, example: String| {
        Widening::new(&["ceiling", key], WideningKind::Lifted, format!("be granted {what}"), example)
    };
    let (old, new) = match (old, new) {
        (None, _) => return Vec::new(),
        (Some(_), None) => return vec![widening("hosts", "anything: the ceiling is gone".into(), "--host '*'".into())],
        (Some(old), Some(new)) => (old, new),
    };
    let CeilingSettings {
        contact: _,
        hosts_of: _,
        workspaces,
        read,
        write,
        hosts,
        credentials,
        variables,
        images,
        publish,
        modes: _,
        unmask,
        dotenv,
        ask,
        commands,
        limits,
    } = new;
    let in_folders = |folders: &[PathBuf], path: &PathBuf| folders.iter().any(|folder| path.starts_with(folder));
    let among = |all: &[VariablePattern], name: &VariablePattern| all.iter().any(|one| one.includes(name));
    let path = |path: &PathBuf| path.display().to_string();
    let pairs =
        |kinds: &std::collections::BTreeMap<crate::ceiling_settings::CredentialKindName, Vec<crate::HostPattern>>| {
            Vec::from_iter(
                kinds.iter().flat_map(|(kind, hosts)| hosts.iter().map(move |host| format!("{} for {host}", kind.0))),
            )
        };
    let listed = |old: &Vec<String>, new: &Vec<String>| added(Some(old), Some(new), <[_]>::contains, String::clone);
    let raised = LimitKey::ALL
        .into_iter()
        .filter(|(limit, _)| limit.of(&old.limits).is_some_and(|most| limit.of(limits).is_none_or(|now| now > most)));
    let all = [
        ("workspaces", "a workspace in", added(old.workspaces.as_ref(), workspaces.as_ref(), in_folders, path)),
        ("read", "the right to read", added(old.read.as_ref(), read.as_ref(), in_folders, path)),
        ("write", "the right to write", added(old.write.as_ref(), write.as_ref(), in_folders, path)),
        (
            "hosts",
            "the host",
            added(old.hosts.as_ref(), hosts.as_ref(), |_, host| old.has_host(&host.0), |host| host.0.to_string()),
        ),
        (
            "credentials",
            "a credential of the kind",
            added(
                old.credentials.as_ref().map(pairs).as_ref(),
                credentials.as_ref().map(pairs).as_ref(),
                <[_]>::contains,
                String::clone,
            ),
        ),
        ("variables", "the variable", added(old.variables.as_ref(), variables.as_ref(), among, ToString::to_string)),
        (
            "images",
            "the image",
            added(old.images.as_ref(), images.as_ref(), |_, name| old.has_image(name), String::clone),
        ),
        ("publish", "the port", added(old.publish.as_ref(), publish.as_ref(), <[_]>::contains, ToString::to_string)),
        (
            "modes",
            "a run with",
            added(Some(&old.modes()), Some(&new.modes()), <[_]>::contains, |mode| mode.flag().into()),
        ),
        ("unmask", "the pattern", listed(&old.unmask, unmask)),
        ("dotenv", "the real value of", added(Some(&old.dotenv), Some(dotenv), among, ToString::to_string)),
        ("ask", "a question in place of the rule", listed(&old.ask, ask)),
        ("commands", "an `allow` for the command", listed(&old.commands, commands)),
        ("limits", "a higher limit for", raised.map(|(_, key)| key.to_owned()).collect()),
    ];
    let each =
        all.into_iter().flat_map(|(key, what, entries)| entries.into_iter().map(move |entry| (key, what, entry)));
    each.map(|(key, what, entry)| match entry.as_str() {
        UNBOUNDED => widening(
            key,
            format!("anything under `{key}`"),
            format!("any profile or flag, since the ceiling has no `{key}`"),
        ),
        _ => widening(key, format!("{what} {entry}"), format!("a profile or a flag that names {entry}")),
    })
    .collect()
}

/// A list that is left out sets no bound.
fn added<T>(
    old: Option<&Vec<T>>,
    new: Option<&Vec<T>>,
    has: impl Fn(&[T], &T) -> bool,
    name: impl Fn(&T) -> String,
) -> Vec<String> {
    match (old, new) {
        (None, _) => Vec::new(),
        (Some(_), None) => vec![UNBOUNDED.into()],
        (Some(old), Some(new)) => new.iter().filter(|entry| !has(old, entry)).map(name).collect(),
    }
}
