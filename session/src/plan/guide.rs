//! The page that tells an agent, from inside, what it may do.

use policy::word;
use profiles::{Access, Host, Limits, Protocol};
use workspace::WorkspaceScan;

use super::{Covering, PlanInputs};
use crate::output::plain;

const MAX_SECRETS_NAMED: usize = 20;

const ADVICE: &str = "\
Nothing inside can widen this, so do not look for a way round. A refused request gets a 403 that says why.
If the task needs more, ask the user to run one of these outside the session, and then try again. No restart is needed.

    stockade allow --host NAME[:PORT][=write|=tunnel]
    stockade allow --publish PORT
";

const LIVE_PATHS: &str = "    stockade allow --read PATH\n    stockade allow --write PATH\n";
const FIXED_PATHS: &str = "\nFor a further path, the user must start a new session with --read PATH or --write PATH.\n";

const WITHOUT_MOUNTS: [&str; 2] = [
    "A rename or link into or out of the top of /tmp fails with EXDEV. Use `mv`, or work in $TMPDIR",
    "`cp` may skip a secret file or .git/config as \"replaced while being copied\", and fail. Copy with `tar` or `git clone`",
];

const REVIEW_ADVICE: &str = "\
Some requests need a person's approval. One is held, or refused with a proposal's id: tell the user, and send the same
request again once it is approved. The headers `Stockade-Reason` and `Stockade-Evidence` tell the reviewer why.
`http://stockade.internal/proposals/ID` gives its state.

Push feature branches, and open pull requests. Protected branches, force-pushes and deleting stored data are refused,
through git, an API or SQL alike. Deleting a remote branch and changing permissions need approval.

So does a command that deploys, or that would destroy work that git cannot restore and that you did not make. It fails
with EPERM, and says what is at stake and a safe way. Changes to CI and deployment files are reviewed when the session
ends. For Terraform, save a plan with `plan -out=FILE`, and apply that file. You cannot make secret files, git hooks, `.envrc`, or editor and agent settings.";

pub(super) fn text(inputs: &PlanInputs<'_>, scan: &WorkspaceScan, has_private_home: bool) -> String {
    let PlanInputs { loaded, grants, .. } = inputs;
    let profile = &loaded.profile;
    let shown = |path: &std::path::Path| plain(&path.to_string_lossy());
    let mut files: Vec<String> = (grants.0.iter())
        .map(|grant| {
            let access = if grant.access == runtime::Access::Write { "read and write" } else { "read" };
            format!("{}: {access}", shown(&grant.real))
        })
        .collect();
    files.push(format!(
        "$HOME: private, and {}",
        if has_private_home { "kept between sessions" } else { "lost at the end" }
    ));
    files.push(match inputs.covering() {
        Covering::Mounts => format!("/tmp, /var/tmp and /dev/shm: private, up to {} each", profile.limits.temporary()),
        Covering::Emulation => "$TMPDIR: private. In /tmp, /var/tmp and /dev/shm, only what you make is yours".into(),
        Covering::None => "$TMPDIR: private. /tmp itself is not yours".into(),
    });
    if inputs.covering() == Covering::Emulation {
        files.extend(WITHOUT_MOUNTS.map(String::from));
    }
    files.push("System folders, toolchains and git's hooks: read. Nothing else of the machine is yours".into());
    files.push(
        "Git's config: harmless settings are saved. The rest, such as a new remote, last for this session".into(),
    );
    let secrecy = |path: &std::path::Path| match (inputs.covering() == Covering::None, scan.has_stand_in(path)) {
        (true, _) => "so do not read it",
        (false, true) => "shown with its secrets taken out. Changes to it end with the session",
        (false, false) => "unreadable",
    };
    files.extend(
        scan.secret.iter().take(MAX_SECRETS_NAMED).map(|path| format!("{}: secret, {}", shown(path), secrecy(path))),
    );

    let mut network: Vec<String> =
        profile.hosts.iter().map(|(pattern, host)| format!("{pattern}: {}", allowed_on(host))).collect();
    network.push(
        if inputs.has_gate() && profile.review.ask.iter().any(|rule| rule == "unlisted-host") {
            "Any other host: needs the user's approval. Servers that you start on localhost work"
        } else if inputs.has_gate() {
            "Any other host: refused. Servers that you start on localhost work"
        } else {
            "None, not even localhost"
        }
        .into(),
    );
    let published = profile.network.publish.iter();
    network.extend(
        published.map(|port| format!("The user reaches your port {} at 127.0.0.1:{}", port.inside, port.on_host)),
    );

    let section = |(title, lines): (&str, Vec<String>)| match lines.is_empty() {
        true => String::new(),
        false => format!("## {title}\n\n- {}\n\n", lines.join("\n- ")),
    };
    let sections = [("Files", files), ("Network", network), ("Limits", limits(&profile.limits))].map(section);
    let paths = if inputs.backend.isolation() == runtime::Isolation::Full { LIVE_PATHS } else { FIXED_PATHS };
    format!("# This session runs in Stockade\n\n{}{ADVICE}{paths}\n{REVIEW_ADVICE}\n", sections.concat())
}

pub fn allowed_on(host: &Host) -> String {
    let mut text = match (&host.routes, host.access) {
        _ if !host.inspect => "any protocol".to_owned(),
        (_, Access::Write) if host.protocol == Some(Protocol::Kubernetes) => {
            format!("Kubernetes, to read, and to write in the namespaces [{}]", host.namespaces.join(", "))
        }
        (_, access) if let Some(protocol) = host.protocol.filter(|protocol| *protocol != Protocol::Mcp) => {
            format!("{}, to {}", protocol.title(), if access == Access::Read { "read" } else { "read and write" })
        }
        _ if host.protocol == Some(Protocol::Mcp) => "MCP".to_owned(),
        (Some(routes), _) => {
            format!("only [{}]", routes.iter().map(|route| route.matcher.to_string()).collect::<Vec<_>>().join(", "))
        }
        (None, Access::Read) => "GET, HEAD, OPTIONS and git fetch".to_owned(),
        (None, Access::Write) => "any HTTP request, and git".to_owned(),
    };
    if host.environment != profiles::Environment::Unspecified {
        text += &format!(", in {}", word(host.environment));
    }
    if host.credential.is_some() {
        text += ". Where the user has a key for it, it is added outside, and you hold a placeholder";
    }
    text
}

fn limits(Limits { time, memory, processes, .. }: &Limits) -> Vec<String> {
    let time = time.map(|time| format!("Time: {time}"));
    let (memory, processes) =
        (memory.map(|size| format!("Memory: {size}")), processes.map(|most| format!("Processes and threads: {most}")));
    [time, memory, processes].into_iter().flatten().collect()
}
