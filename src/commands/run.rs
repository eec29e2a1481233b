//! `stockade run`: the steps of a session, in order.

use std::ffi::OsString;
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;

use anyhow::Result;
use broker::{Authority, Broker, Credentials, Door, Notice, Settings, Trust};
use clap::Args;
use ledger::{Layers, Start};
use nix::errno::Errno;
use policy::{Actor, Verdict, word};
use profiles::{Flags, Loaded};
use runtime::{Ending, Sandbox, Watcher};

use super::ProfileChoice;
use crate::FAILED;
use crate::context::Context;
use crate::output::say;
use crate::plan::rules::SessionRules;
use crate::plan::{Grants, Ingredients, Plan, trusted_authorities};

const MOST_NOTICES_SHOWN: usize = 5;

#[derive(Args)]
pub struct Arguments {
    #[command(flatten)]
    profile: ProfileChoice,
    /// Allow a host: for reading, or with =write for any request
    #[arg(long, value_name = "HOST[:PORT][=write]")]
    host: Vec<String>,
    /// Show a file or folder, read-only
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Make a file or folder writable
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(Arguments { profile, host, read, write, command }: Arguments) -> Result<u8> {
    // First of all, so that init is a copy of a process that knows nothing yet.
    let sandbox = Sandbox::prepare(runtime::confine::fully)?;

    let context = Context::current()?;
    let loaded = context.load(&profile.profiles, &Flags { hosts: host, read, write, ..Flags::default() })?;
    let actor = context.actor(&loaded)?;
    let grants = Grants::check(&context, &loaded)?;
    let trust = Trust::load(&loaded)?;
    let (credentials, absent) = Credentials::load(&loaded, &context.state.identity())?;
    let mut hosts = loaded.profile.hosts.clone();
    absent.iter().for_each(|credential| hosts.unbind(credential));
    let authority = Authority::new(&actor.session)?;

    let ingredients = Ingredients {
        context: &context,
        loaded: &loaded,
        grants: &grants,
        session: &actor.session,
        placeholders: credentials.placeholders().collect(),
        authorities: trusted_authorities(&authority, &trust, &hosts),
    };
    let plan = ingredients.plan(command[0].clone(), command[1..].to_vec())?;
    sandbox.build(&plan.walls, &plan.command)?;

    // While the walls go up.
    let rules = SessionRules::read(&loaded, &actor)?;
    let start = start_record(&actor, &loaded, &plan, &command, rules.digest);
    let ledger = context.state.ledger();
    context.state.create(&ledger.logs)?;
    let session = actor.session.clone();
    let log = Arc::new(ledger.begin(&session, start)?);
    let settings = Settings { actor, hosts, rules: rules.loaded, trust, credentials, authority, log: Arc::clone(&log) };
    let started = Broker::start(settings).map_err(anyhow::Error::from).and_then(|broker| {
        let (ready, resolver) = sandbox.ready(&plan.walls)?;
        broker.answer_lookups(resolver.udp, resolver.tcp)?;
        Ok((broker, ready))
    });
    // Its first record would claim layers that never were in force.
    let (broker, ready) = started.inspect_err(|_| log.discard())?;
    let ending = ready.run(Gate(broker.door()));

    let notices = broker.stop();
    sweep(&plan, &session);
    let status = ending.as_ref().map_or(FAILED, |ending| exit_status(*ending, &plan));
    if status != 0 {
        tell(&notices, &session);
    }
    log.end(status)?;
    Ok(ending.map(|_| status)?)
}

struct Gate(Door);

impl Watcher for Gate {
    fn connected(&self, stream: TcpStream, destination: SocketAddr) {
        self.0.admit(stream, destination);
    }

    fn warn(&self, message: &str) {
        self.0.report(message);
    }
}

fn start_record(actor: &Actor, loaded: &Loaded, plan: &Plan, command: &[OsString], rules_digest: String) -> Start {
    let namespaces = ["user", "mount", "pid", "ipc", "uts", "network"].map(str::to_owned).into();
    Start {
        version: Start::VERSION,
        stockade: env!("CARGO_PKG_VERSION").into(),
        actor: actor.user.clone(),
        workspace: actor.workspace.clone(),
        command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        profiles: actor.profiles.clone(),
        profile_digest: ledger::digest(format!("{}\n", loaded.table().to_string().trim_end()).as_bytes()),
        rules_digest,
        layers: Layers { namespaces, landlock_abi: plan.walls.landlock_abi, seccomp: true, gate: true },
    }
}

fn sweep(plan: &Plan, session: &str) {
    for swept in workspace::sweep(&plan.absent_seals, session) {
        say(&swept.map_or_else(
            |error| error.to_string(),
            |path| format!("the session made a file that the host would obey. It is now {}\nRead it before you rename it back.", path.display()),
        ));
    }
}

fn exit_status(ending: Ending, plan: &Plan) -> u8 {
    let program = plan.command.program.display();
    match ending {
        Ending::Exited(code) => code as u8,
        Ending::Signalled(signal) => 128 + signal as u8,
        Ending::NotStarted { errno } if Errno::from_raw(errno) == Errno::ENOENT => {
            let next = if plan.command.program.to_string_lossy().contains([' ', '=']) {
                "No shell reads the command. For shell syntax, use `sh -c '...'`."
            } else {
                "If it or its interpreter lies outside the workspace and PATH, grant that folder with --read. \
                 If it is a script, check its #! line, and that its lines do not end in CRLF."
            };
            say(&format!("{program}: not found in the sandbox\n{next}"));
            127
        }
        Ending::NotStarted { errno } => {
            say(&format!(
                "{program}: cannot be run: {}\nCheck that it is an executable file.",
                Errno::from_raw(errno).desc()
            ));
            126
        }
    }
}

/// Many clients hide the text of a refusal, so a command that failed is followed by the likely reasons.
fn tell(notices: &[Notice], session: &str) {
    for notice in notices.iter().take(MOST_NOTICES_SHOWN) {
        match notice {
            Notice::Failed(problem) => say(problem),
            Notice::Refused { method, decision } => {
                let verb = method.clone().unwrap_or_else(|| word(decision.action.verb));
                let review = if decision.verdict == Verdict::Review { ", which needs review" } else { "" };
                let (resource, rule, remedy) = (&decision.action.resource, &decision.rule, decision.remedy.as_deref());
                say(&format!("refused {verb} {resource}{review} (rule {rule})\n{}", remedy.unwrap_or_default()));
            }
        }
    }
    if notices.len() > MOST_NOTICES_SHOWN {
        say(&format!("there is more in `stockade log {session}`"));
    }
}
