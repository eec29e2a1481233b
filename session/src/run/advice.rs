//! The few lines after a failure that say what was refused, and what would allow it.

use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};

use broker::Notice;
use profiles::{DOTENV_FILES, DotenvEntry, HostPattern, Limits, Loaded, Protocol};
use runtime::{Access, Intent, Limit};

use super::denials::Want;
use super::{Denials, FileRefusal, SessionReport};
use crate::backends::container::is_engine_socket;
use crate::context::Context;
use crate::output::{command_line, say};
use crate::plan::{Obstacle, PathStatus, objection};

const MAX_NOTICES_SHOWN: usize = 5;
const MAX_FILES_SHOWN: usize = 3;
const MAX_KEYS_SHOWN: usize = 8;
const GIT_GAVE_UP: u8 = 128;

/// Many clients hide the text of a refusal, and a path that is not granted simply seems to be missing.
pub fn explain_failure(ended: &SessionReport) {
    let SessionReport { status, notices, denials, context, loaded, id, .. } = ended;
    // A program calls these by itself, and works without them.
    let is_telemetry = |notice: &&Notice| {
        let covers = |host: &HostPattern| {
            loaded.profile.network.telemetry.iter().any(|own| own.covers(&host.name, host.ports()[0]))
        };
        matches!(notice, Notice::Refused { addition: Some(addition), .. } if covers(&addition.host))
    };
    let (telemetry, others): (Vec<_>, Vec<_>) = notices.iter().partition(is_telemetry);
    let of_files = on_denials(*status, denials, notices, context, loaded);
    let shown = if others.is_empty() && of_files.is_empty() { telemetry } else { others };
    // The latest are the likeliest to have ended it.
    let skipped = shown.len().saturating_sub(MAX_NOTICES_SHOWN);
    if skipped > 0 {
        say(&format!("there is more in `stockade log {id}`"));
    }
    shown[skipped..].iter().for_each(|notice| say(&on_notice(notice)));
    of_files.iter().for_each(|text| say(text));
    ended.reached.iter().for_each(|limit| say(&on_limit(*limit, &loaded.profile.limits)));
}

/// For a command that failed with `status`. It leaves out what one of the `notices` says already.
pub fn on_denials(
    status: u8,
    denials: &Denials,
    notices: &[Notice],
    context: &Context,
    loaded: &Loaded,
) -> Vec<String> {
    let mut advice =
        Vec::from_iter(denials.stand_ins.iter().take(MAX_FILES_SHOWN).map(|path| on_stand_in(path, context, loaded)));
    advice.extend(denials.wants.iter().filter_map(|want| on_want(*want, loaded)).map(String::from));
    advice.extend(denials.host_ports.iter().take(MAX_FILES_SHOWN).map(|port| on_host_port(*port, context)));
    if status == GIT_GAVE_UP {
        advice.extend(on_git_folders(context, loaded));
    }
    let mut files: Vec<&FileRefusal> = Vec::new();
    // A write says more than the same path's mention on a command line.
    for refusal in denials.files.iter().rev() {
        let tells_of_it = |notice: &Notice| matches!(notice, Notice::Refused { decision, .. } if refusal.path == Path::new(&decision.action.resource));
        if !files.iter().any(|known| known.path == refusal.path) && !notices.iter().any(tells_of_it) {
            files.push(refusal);
        }
    }
    // Programs try a folder above their project to see which file system it is on, and go on when that fails.
    let is_a_probe = |refusal: &&FileRefusal| {
        let folder = refusal.path.parent().filter(|folder| !folder.starts_with(&context.home));
        refusal.intent == Intent::Write
            && !refusal.path.exists()
            && folder.is_some_and(|folder| context.workspace.root.starts_with(folder))
    };
    let is_denied = |notice: &Notice| matches!(notice, Notice::Refused { .. });
    if !advice.is_empty() || notices.iter().any(is_denied) || !files.iter().all(is_a_probe) {
        files.retain(|refusal| !is_a_probe(refusal));
    }
    // The likeliest cause comes last: what the walls surely refused, and then the latest.
    files.sort_by_key(|refusal| {
        !matches!(refusal.status, PathStatus::Sealed | PathStatus::Secret | PathStatus::ReadOnly(_))
    });
    if files.len() > MAX_FILES_SHOWN {
        advice.push("more paths were refused. `stockade learn -- COMMAND` lists all that a command needs".into());
    }
    for refusal in files.iter().take(MAX_FILES_SHOWN).rev() {
        let (path, (rule, _)) = (refusal.path.display(), refusal.status.rule(refusal.intent));
        advice.push(format!("refused {} {path} (rule {rule})\n{}", refusal.verb(), refusal.remedy(context, loaded)));
    }
    advice
}

fn on_want(want: Want, loaded: &Loaded) -> Option<&'static str> {
    match want {
        Want::SystemPackages => Some(
            "a session cannot install system packages, since it has no root and those folders are read-only\n\
             Install them outside. Or put them in an image, and start with --image or --devcontainer.",
        ),
        Want::Containers => loaded.profile.containers.is_none().then_some(
            "this session has no containers\nStart it with `-p docker`, or add \"docker\" to `extends` in its profile.",
        ),
    }
}

fn on_stand_in(path: &Path, context: &Context, loaded: &Loaded) -> String {
    let start = format!("the command read a stand-in for {}, with placeholders for", context.shown(path));
    if !workspace::dotenv::is_dotenv(path) {
        return format!("{start} its secrets\nIf it needs a login from there, give that host a credential.");
    }
    let entries = DotenvEntry::all_in(path).unwrap_or_default();
    let hidden = entries.iter().filter(|entry| !workspace::dotenv::keeps_its_value(entry, &loaded.profile.dotenv));
    let keys = Vec::from_iter(hidden.map(|entry| entry.key.as_str()).take(MAX_KEYS_SHOWN + 1));
    let personal = context.personal_profile();
    format!(
        "{start} its secrets: {}{}\nIf a key is no secret, add it to `pass` under [dotenv] in {}. If it is one, bind it to its \
         host with a credential.",
        if keys.is_empty() { "none".into() } else { keys[..keys.len().min(MAX_KEYS_SHOWN)].join(", ") },
        if keys.len() > MAX_KEYS_SHOWN { ", and more" } else { "" },
        if personal.exists() { personal.display().to_string() } else { "a profile".into() },
    )
}

/// By a URL in `.env`, by its usual port, or by the socket that PostgreSQL keeps beside any port.
pub fn likely_protocol(host: &HostPattern, context: &Context) -> Option<Protocol> {
    let port = host.port?;
    let has_socket = |folder: &&str| Path::new(folder).join(format!(".s.PGSQL.{port}")).exists();
    let in_a_url = |entry: DotenvEntry| {
        let url = entry.value.filter(|url| url.contains(&format!(":{port}/")) || url.ends_with(&format!(":{port}")))?;
        Protocol::of_url(&url)
    };
    let mut entries =
        DOTENV_FILES.iter().flat_map(|name| DotenvEntry::all_in(&context.workspace.root.join(name))).flatten();
    let by_socket =
        || (host.is_loopback() && ["/run/postgresql", "/tmp"].iter().any(has_socket)).then_some(Protocol::Postgres);
    entries.find_map(in_a_url).or_else(|| Protocol::usual_on(port)).or_else(by_socket)
}

fn on_host_port(port: u16, context: &Context) -> String {
    let way = match format!("localhost:{port}").parse().ok().and_then(|host| likely_protocol(&host, context)) {
        Some(Protocol::Kubernetes) => {
            return format!(
                "localhost:{port} is the session's own, so the host's cluster on that port was not reached\n\
                 For that one, give [hosts.\"localhost:{port}\"] protocol = \"kubernetes\", and a credential of that kind."
            );
        }
        Some(protocol) => {
            format!("`stockade allow --host localhost:{port}={}`, and each statement is judged", protocol.name())
        }
        None => format!(
            "`stockade allow --host localhost:{port}` to read HTTP, with =write for any request, or with =postgres, =mysql or \
             =redis for a database. With =tunnel any protocol passes, and nothing is judged"
        ),
    };
    format!(
        "localhost:{port} is the session's own, so the host's server on that port was not reached\n\
         For that one, run {way}. For later sessions, give that flag to `stockade run`."
    )
}

/// Git only reads there before it gives up, and reads are not watched.
fn on_git_folders(context: &Context, loaded: &Loaded) -> Vec<String> {
    let files = &loaded.profile.files;
    let granted = || files.read.iter().chain(&files.write).filter_map(|grant| grant.canonicalize().ok());
    let borrowed = context.workspace.borrowed_git_folders().into_iter().take(MAX_FILES_SHOWN);
    let advice = |(path, writes): (PathBuf, bool)| {
        let intent = if writes { Intent::Write } else { Intent::Read };
        let refusal =
            FileRefusal { status: PathStatus::Unlisted(Some(path.clone())), path, intent, can_be_allowed_live: true };
        let (path, remedy) = (refusal.path.display(), refusal.remedy(context, loaded));
        format!("this repository says that git keeps its data in {path}, which is not granted\n{remedy}")
    };
    borrowed.filter(|(path, _)| !granted().any(|grant| path.starts_with(grant))).map(advice).collect()
}

pub fn on_notice(notice: &Notice) -> String {
    match notice {
        Notice::Failed(problem) => problem.clone(),
        Notice::Refused { method, is_command, decision, .. } => {
            let (resource, rule) = (decision.action.resource.replace('\n', "\\n"), &decision.rule);
            if *is_command {
                // It was told the rest on its own standard error.
                return format!("refused to run `{resource}` (rule {rule})");
            }
            let (verb, remedy) = (decision.named(method.as_deref()), decision.remedy.as_deref().unwrap_or_default());
            format!("refused {verb} {resource} (rule {rule})\n{remedy}")
        }
    }
}

pub fn on_limit(limit: Limit, limits: &Limits) -> String {
    fn shown(value: Option<impl ToString>) -> String {
        value.map(|value| value.to_string()).unwrap_or_default()
    }
    let (what, key) = match limit {
        Limit::Time => (format!("was ended at its time limit of {}", shown(limits.time)), "time"),
        Limit::Memory => (format!("was killed at its memory limit of {}", shown(limits.memory)), "memory"),
        Limit::Processes => (
            format!("seems to have reached its limit of {} processes and threads", shown(limits.processes)),
            "processes",
        ),
        Limit::Grace => (format!("was killed, since it went on for {} after SIGTERM", limits.grace()), "grace"),
        Limit::Temporary => (format!("filled a temporary folder to its limit of {}", limits.temporary()), "temporary"),
    };
    format!("the session {what}\nTo allow more, raise `{key}` under [limits].")
}

/// Why Stockade proposes no grant for a path that was refused.
#[derive(Debug, thiserror::Error)]
pub enum NoGrant {
    #[error("No grant shows this.")]
    SecretOutsideWorkspace,
    #[error("If it holds no secret, put this in the profile:\n[files]\nsecret = [{pattern}]")]
    Secret { pattern: toml::Value },
    #[error("Tools outside the sandbox run or read this file automatically. Change it outside the session.")]
    Sealed,
    #[error(
        "With no namespaces, a session cannot open a new terminal. Run the program without one, or in another mode."
    )]
    Terminal,
    #[error("The host has no such file to grant.")]
    Absent,
    #[error("Stockade proposes no grant of {}: {reason}.", path.display())]
    Unwise { path: PathBuf, reason: Obstacle },
}

impl FileRefusal {
    pub fn verb(&self) -> &'static str {
        match self.intent {
            Intent::Look | Intent::Read => "read",
            Intent::Run => "execute",
            Intent::Write | Intent::Connect => "write",
        }
    }

    /// The grant that would lift this, or why Stockade proposes none.
    pub fn grant(&self, context: &Context, loaded: &Loaded) -> Result<(Access, PathBuf), NoGrant> {
        let access = if self.intent == Intent::Write { Access::Write } else { Access::Read };
        let path = match &self.status {
            _ if ["/dev/ptmx", "/dev/pts/ptmx"].iter().any(|path| self.path == Path::new(path)) => {
                return Err(NoGrant::Terminal);
            }
            PathStatus::ReadOnly(Some(path)) | PathStatus::Unlisted(Some(path)) => path,
            PathStatus::Secret => {
                let name =
                    self.path.strip_prefix(&context.workspace.root).map_err(|_| NoGrant::SecretOutsideWorkspace)?;
                return Err(NoGrant::Secret { pattern: format!("!/{}", name.display()).into() });
            }
            PathStatus::Sealed => return Err(NoGrant::Sealed),
            _ => return Err(NoGrant::Absent),
        };
        match objection(&path.canonicalize().unwrap_or_else(|_| path.clone()), access, context, loaded) {
            Some(reason) => Err(NoGrant::Unwise { path: path.clone(), reason }),
            None => Ok((if is_socket(path) { Access::Write } else { access }, path.clone())),
        }
    }

    pub fn remedy(&self, context: &Context, loaded: &Loaded) -> String {
        if is_engine_socket(&self.path) {
            return "For containers, start the session with `-p docker`. The engine's own socket would give it the whole machine.".into();
        }
        self.grant(context, loaded).map_or_else(
            |reason| reason.to_string(),
            |(access, path)| {
                let key = if access == Access::Write { "write" } else { "read" };
                let caution =
                    if is_socket(&path) { " A socket lends the session all the powers of its server." } else { "" };
                let path = command_line(&[path.to_string_lossy().into_owned()]);
                let in_profile = format!("or add the path to `{key}` under [files].{caution}");
                match self.can_be_allowed_live {
                    true => format!(
                        "Outside the session, run `stockade allow --{key} {path}`. For later sessions, give that flag to `stockade run`, {in_profile}"
                    ),
                    false => format!("In this mode, a path needs a new session. Start it with `--{key} {path}`, {in_profile}"),
                }
            },
        )
    }
}

fn is_socket(path: &Path) -> bool {
    path.metadata().is_ok_and(|status| status.file_type().is_socket())
}
