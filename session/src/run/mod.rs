//! The steps of a session, in order.

pub mod advice;
pub mod concessions;
mod epilogue;
mod journal;
mod mentions;
mod published;
mod witness;

use std::ffi::OsString;
use std::io::IsTerminal;
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context as _, Result, ensure};
use broker::{Door, Notice, ShutdownReport};
use ledger::Layers;
use profiles::{Flags, Loaded};
use runtime::{Ending, Limit, Sandbox, Watching};

use self::witness::Witness;
pub use self::witness::{Denials, FileRefusal};
use crate::brokering::{BrokerKeys, BrokerOptions};
use crate::changes;
use crate::context::Context;
use crate::guard::Guard;
use crate::lifecycle::tell_of_proposals;
use crate::mode::{Mode, Site};
use crate::output::say;
use crate::plan::rules::SessionRules;
use crate::plan::{Grants, Ingredients, Plan};
use crate::review::origin::Source;
use crate::review::prompt;

/// The exit status when Stockade itself failed, or was given something that it cannot use.
pub const FAILED: u8 = 125;

pub struct Request {
    pub profiles: Vec<String>,
    pub flags: Flags,
    pub mode: Mode,
    pub command: Vec<OsString>,
    /// Note every path that the command reads, too.
    pub learns: bool,
    pub is_staged: bool,
}

/// A session that has ended, and all that may explain its status.
pub struct Ended {
    pub status: u8,
    pub id: String,
    pub context: Context,
    pub loaded: Loaded,
    pub notices: Vec<Notice>,
    pub denials: Denials,
    pub reached: Vec<Limit>,
    pub interrupted: bool,
}

/// `started` is called just before the command is.
pub fn run(request: Request, started: impl FnOnce(Door, &Context, &Loaded)) -> Result<Ended> {
    let Request { profiles, flags, mode, command, learns, is_staged } = &request;
    let missing = "there is no command to run\nGive one after --, as in `stockade run -- make test`.";
    ensure!(!command.is_empty() || mode.image.is_some(), missing);
    // First of all, so that init is a copy of a process that knows nothing yet.
    let forked = mode.image.is_none().then(|| Sandbox::prepare(runtime::confine::fully, mode.isolation)).transpose()?;

    let mut context = Context::current()?;
    changes::recover(&context)?;
    let loaded = context.load(profiles, flags)?;
    context.admit_git_folders(&loaded);
    let actor = context.actor(&loaded)?;
    let mut grants = Grants::check(&context, &loaded)?;
    concessions::refuse_flags(&request)?;
    concessions::refuse_excess(mode, *is_staged, &context, &loaded, &grants)?;
    let site = mode.site(&context, &loaded)?;
    site.container().iter().for_each(|_| grants.drop_toolchains(&loaded));
    let command = site.container().map_or_else(|| command.clone(), |container| container.image.command(command));
    let (program, arguments) = command.split_first().context(missing)?;
    let keys = BrokerKeys::load(&context, &loaded, &actor)?;
    let ingredients = Ingredients {
        context: &context,
        loaded: &loaded,
        grants: &grants,
        mode,
        site: &site,
        session: &actor.session,
        placeholders: keys.placeholders(&loaded),
        stored_keys: keys.stored_keys(),
        authorities: keys.authorities(),
    };
    let mut plan = ingredients.plan(program.clone(), arguments.to_vec())?;
    if *learns {
        plan.walls.watch = Watching::Reads;
    }
    let source = Source::of(&context, profiles, flags, &loaded);
    let contained = site.container().map(|container| container.start(&mut plan.walls, &actor.session)).transpose()?;
    let Some(sandbox) = forked.or(contained.flatten()) else {
        // Nothing has run, and nothing is on the record.
        drop(site);
        return run(request, started);
    };
    let kept_configs = journal::keep_configs(&context, &plan)?;
    let mut journal = journal::begin(&context, &loaded, &source, &mut plan, &actor.session, *is_staged)?;
    sandbox.build(&plan.walls, &plan.command)?;

    // While the walls go up.
    let team = keys.team.as_ref();
    let rules = SessionRules::read(&loaded, &actor, team)?;
    concessions::refuse_command_rules(mode, &rules)?;
    let layers = layers(mode, &site, &plan, &context);
    let published = published::listen(&loaded, mode)?;
    let wait = loaded.profile.review.wait(team.is_some() || std::io::stdin().is_terminal());
    let (asker, questions) = (!wait.is_zero()).then(runtime::questions).transpose()?.unzip();
    let id = actor.session.clone();
    let options = BrokerOptions {
        actor,
        source,
        rules: rules.book,
        bounds: context.bounds(&loaded),
        layers: layers.clone(),
        command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        asker: asker.map(|asker| (asker, wait)),
    };
    let running = keys.start(&context, &loaded, options).and_then(|mut broker| {
        let connect = || {
            journal::open_if_writable(&mut journal, &grants)?;
            let (ready, entrances) = sandbox.ready(&plan.walls)?;
            broker.serve(entrances)?;
            published.into_iter().try_for_each(|(listener, port)| ready.publish(listener, port))?;
            broker.start_upload().map(|()| ready)
        };
        connect().inspect_err(|_| broker.discard_log()).map(|ready| (broker, ready))
    });
    // If this fails, the next start finishes it.
    let (broker, ready) = running.inspect_err(|_| drop(journal.finish(None)))?;
    let guard = Arc::new(Guard::new(broker.door(), Arc::clone(&ready.prober), journal, &plan, &context, &loaded));
    let witness = Witness::new(broker.door(), Arc::clone(&guard), &plan.walls, *learns, &context, &loaded);
    broker.door().lend(guard.pushers.clone());
    concessions::tell(mode, &layers.given_up);
    started(broker.door(), &context, &loaded);
    let mut outcome = ready.run(witness.clone(), questions);

    let ask = |id: &str| {
        let (since, Some(screen)) = (Instant::now(), &mut outcome.screen) else { return };
        let asked = prompt::ask(
            &broker.proposals,
            &context.user,
            id,
            || since.elapsed() < wait,
            |question, stands| screen.ask(question, stands),
        );
        asked.err().iter().for_each(|error| say(&format!("{error:#}")));
    };
    epilogue::carry_back(&plan, kept_configs, &mut guard.journal(), outcome.changed_copies);
    // If this fails the journal stays open, and the next start tries again.
    let closed = epilogue::close_journal(&context, &loaded, &broker.door(), &mut guard.journal(), ask);
    guard.branches.tell();
    let (ShutdownReport { mut notices, open_proposals, .. }, log) = broker.stop();
    tell_of_proposals(&open_proposals);
    context.state.ledger().tidy_proposals();
    let status = outcome.ending.as_ref().map_or(FAILED, |ending| epilogue::exit_status(*ending, &plan, &loaded));
    log.end(status)?;
    closed?;
    if matches!(outcome.ending?, Ending::NotStarted { .. }) {
        notices.retain(|notice| matches!(notice, Notice::Failed(_)));
    }
    // Only a failure needs explaining.
    let denials = if status == 0 { Denials::default() } else { witness.denials(&loaded) };
    Ok(Ended {
        status,
        id,
        context,
        loaded,
        notices,
        denials,
        reached: outcome.reached,
        interrupted: outcome.interrupted,
    })
}

fn layers(mode: &Mode, site: &Site, plan: &Plan, context: &Context) -> Layers {
    let all = ["user", "mount", "pid", "ipc", "uts", "network"];
    let namespaces = match site {
        Site::Namespaces => &all[..],
        // Whether it has a user namespace is the engine's affair.
        Site::Container(_) => &all[1..],
        Site::Host(_) => &[],
    };
    Layers {
        isolation: mode.name().into(),
        image: site.container().map(|container| container.image.id.clone()),
        given_up: concessions::given_up(mode, plan, context),
        namespaces: namespaces.iter().map(ToString::to_string).collect(),
        landlock_abi: plan.walls.landlock_abi,
        seccomp: true,
        gate: mode.has_gate(),
        watch: mode.is_watched,
    }
}
