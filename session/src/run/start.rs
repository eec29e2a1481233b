//! The second part of a start, which acts: the walls go up, the broker starts, and the two are connected.
//!
//! If any step fails, the command never runs and no log is left.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal};
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use runtime::{Built, PromptReceiver, Ready, Sandbox};
use tracing::debug;
use workspace::{Journal, KeptConfigs};

use super::setup::{Fittings, Setup};
use super::syscall_handler::SyscallHandler;
use super::{advice, journal, published};
use crate::brokering::{BrokerKeys, BrokerOptions, RunningBroker};
use crate::context::Context;
use crate::control::{Registry, SocketFile};
use crate::desk::Desk;
use crate::engine_access::{EngineAccess, EngineInputs};
use crate::grants::ports::PortGrants;
use crate::grants::{FirstProfiles, GrantState, Invocation, LiveGrants, LiveNetwork, PathGrants};
use crate::guard::Guard;
use crate::live::{ControlServer, FailedCommand, FailureExplainer, SessionHandles};
use crate::plan::Plan;
use crate::plan::rules::SessionRules;

/// Every layer is in force, and the command waits for the order to start.
pub struct Started {
    pub sandbox: Ready,
    pub prompts: Option<PromptReceiver>,
    pub handler: SyscallHandler,
    pub control: ControlServer,
    pub session: LiveSession,
}

/// All that the teardown must put in order.
pub struct LiveSession {
    pub plan: Plan,
    pub broker: RunningBroker,
    pub guard: Arc<Guard>,
    pub desk: Arc<Desk>,
    pub engine: Option<EngineAccess>,
    pub grants: Arc<LiveGrants>,
    pub kept_configs: Option<KeptConfigs>,
    /// For how long a call that needs review is held.
    pub review_wait: Duration,
}

/// What is opened along with the broker, and used once the walls are up.
struct Attachments {
    published: Vec<(TcpListener, u16)>,
    prompts: Option<PromptReceiver>,
    review_wait: Duration,
    given_up: BTreeMap<String, String>,
}

pub fn start(
    setup: &Setup<'_>,
    keys: BrokerKeys,
    (mut plan, Fittings { desk, engine }): (Plan, Fittings),
    mut sandbox: Sandbox,
) -> Result<Started> {
    let kept_configs = journal::keep_configs(setup, &plan)?;
    let mut journal = journal::begin(setup, &mut plan)?;
    sandbox.build(&plan.walls, Some(&plan.command).filter(|_| !setup.request.is_idle()))?;
    debug!("sent the walls to init");

    // While the walls go up.
    let (options, Attachments { published, prompts, review_wait, given_up }) = broker_options(setup, &keys, &plan)?;
    let authorities = engine.as_ref().map(|_| keys.authorities()).unwrap_or_default();
    let connected = keys.start(&setup.context, &setup.loaded, options).and_then(|broker| {
        debug!("started the broker");
        let connected = listen(setup)
            .and_then(|socket| Ok((connect(setup, &plan, sandbox, &broker, &mut journal, published)?, socket)));
        Ok((connected.inspect_err(|_| broker.discard_log())?, broker))
    });
    // If this fails, the next start finishes it.
    let ((sandbox, socket), broker) = connected.inspect_err(|_| drop(journal.finish(None)))?;

    let guard = Guard::new(Arc::clone(broker.authorizer()), &sandbox, journal, &plan, &setup.context, &setup.loaded);
    broker.gate().lend(guard.pushers.clone());
    let guard = Arc::new(guard);
    let grants = live_grants(setup, &plan, &sandbox, &broker, &guard);
    let mut session =
        LiveSession { plan, broker, guard, desk: desk.into(), engine: None, grants, kept_configs, review_wait };
    let served = engine.map(|socket| socket.serve(engine_inputs(setup, &session, &sandbox, authorities))).transpose();
    let confined = served.and_then(|engine| {
        session.engine = engine;
        let containers = session.engine.as_ref().map(|engine| Arc::clone(&engine.containers));
        let handler = SyscallHandler::new(
            setup,
            &session.broker,
            Arc::clone(&session.guard),
            (&session.desk, containers),
            &session.plan,
        );
        await_confinement(setup, sandbox, socket, &mut session, &handler)
            .map(|(sandbox, control)| (sandbox, control, handler))
    });
    let (sandbox, control, handler) = confined.inspect_err(|_| {
        session.broker.discard_log();
        let _ = session.guard.journal().finish(None);
    })?;
    setup.request.mode.report_degradations(&given_up);
    Ok(Started { sandbox, prompts, handler, control, session })
}

fn engine_inputs<'a>(
    setup: &'a Setup<'_>,
    session: &'a LiveSession,
    sandbox: &'a Built,
    authorities: String,
) -> EngineInputs<'a> {
    let LiveSession { plan, broker, guard, grants, review_wait, .. } = session;
    EngineInputs {
        context: &setup.context,
        session: &setup.actor.session,
        preferred: setup.request.mode.engine,
        is_attended: !review_wait.is_zero(),
        plan,
        broker,
        guard,
        grants,
        sandbox,
        authorities,
    }
}

fn broker_options(setup: &Setup<'_>, keys: &BrokerKeys, plan: &Plan) -> Result<(BrokerOptions, Attachments)> {
    let Setup { request, context, loaded, backend, .. } = setup;
    let rules = SessionRules::read(context, loaded, &setup.actor, keys.team.as_ref())?;
    request.mode.check_rules(&rules)?;
    debug!("read the rules");

    let layers = request.mode.layers(backend.as_ref(), plan, context, loaded);
    let published = published::listen(context, loaded, backend.as_ref())?;
    let review_wait = loaded.profile.review.wait(keys.team.is_some() || io::stdin().is_terminal());
    let (asker, prompts) =
        (!review_wait.is_zero()).then(|| runtime::prompt_channel(request.live.console())).transpose()?.unzip();
    let attachments = Attachments { published, prompts, review_wait, given_up: layers.given_up.clone() };
    let options = BrokerOptions {
        actor: setup.actor.clone(),
        source: setup.source.clone(),
        rules: rules.book,
        bounds: setup.remotes.bounds(loaded),
        layers,
        command: setup.command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        name: request.live.name.clone(),
        asker: asker.map(|asker| (asker, review_wait)),
    };
    Ok((options, attachments))
}

/// A client that comes early waits until the control server starts.
fn listen(Setup { context, actor, .. }: &Setup<'_>) -> Result<(UnixListener, SocketFile)> {
    let registry = Registry::of(&context.state);
    // If this fails, what killed sessions left stays until the next look.
    let _ = registry.sweep();
    registry.listen(&context.state, &actor.session)
}

/// Waits for the walls, and hands their sockets to the broker.
fn connect(
    setup: &Setup<'_>,
    plan: &Plan,
    sandbox: Sandbox,
    broker: &RunningBroker,
    journal: &mut Journal,
    published: Vec<(TcpListener, u16)>,
) -> Result<Built> {
    journal::open_if_writable(journal, &setup.grants)?;
    debug!("opened the journal");
    let (sandbox, sockets) = sandbox.built(&plan.walls)?;
    debug!("the walls are up");
    broker.serve(sockets)?;
    published.into_iter().try_for_each(|(listener, port)| sandbox.publish(listener, port))?;
    Ok(sandbox)
}

fn live_grants(
    setup: &Setup<'_>,
    plan: &Plan,
    sandbox: &Built,
    broker: &RunningBroker,
    guard: &Arc<Guard>,
) -> Arc<LiveGrants> {
    let Setup { request, context, loaded, grants, backend, remotes, .. } = setup;
    let state = GrantState {
        first_profiles: FirstProfiles { names: request.profiles.clone(), origins: loaded.origins.clone() },
        invocation: Invocation { profiles: request.profiles.clone(), flags: request.flags.clone() },
        network: LiveNetwork::new(broker, plan, backend.as_ref(), sandbox.root_files(), remotes.clone()),
        paths: PathGrants::new(sandbox.mount_editor(&plan.walls), Arc::clone(guard), plan, grants, context),
        ports: PortGrants::new(sandbox.publisher(), plan),
    };
    LiveGrants::new(Arc::clone(context), Arc::clone(loaded), Arc::clone(guard), state)
}

/// The last steps that can fail. Only a log that will stay is uploaded.
fn await_confinement(
    setup: &Setup<'_>,
    sandbox: Built,
    socket: (UnixListener, SocketFile),
    session: &mut LiveSession,
    handler: &SyscallHandler,
) -> Result<(Ready, ControlServer)> {
    let Setup { request, context, loaded, actor, .. } = setup;
    let guard = Arc::clone(&session.guard);
    let is_hidden = Arc::new(move |path: &std::path::Path| guard.hides(path));
    session.desk.serve((context, loaded), session.broker.authorizer(), is_hidden, !session.review_wait.is_zero())?;
    let handles = SessionHandles {
        name: request.live.name.clone(),
        workspace: context.workspace.root.clone(),
        state_folder: context.state.root.clone(),
        first_command: session.plan.command.clone(),
        launcher: sandbox.launcher(handler.clone()),
        gate: session.broker.gate(),
        journal: Arc::clone(&session.guard.shared_journal),
        is_watched: session.plan.walls.is_watched(),
        grants: Arc::clone(&session.grants),
        explain_failure: failure_explainer(context, &session.grants, handler, Arc::clone(&sandbox.copies)),
        log: session.broker.log(),
        log_file: context.state.ledger().session(&actor.session),
        proposals: session.broker.proposals.clone(),
        review: loaded.profile.review.clone(),
        hold_listeners: Arc::clone(&session.broker.review_host.listeners),
        has_time_limit: loaded.profile.limits.time.is_some(),
        console: request.live.console(),
    };
    let control = ControlServer::start(handles, socket, request.live.owner.clone())?;
    let sandbox = sandbox.confined()?;
    request.live.console().map_or(Ok(()), |console| console.start())?;
    session.broker.team().map_or(Ok(()), |team| control.obey(team))?;
    session.broker.start_upload().map(|()| (sandbox, control))
}

fn failure_explainer(
    context: &Arc<Context>,
    grants: &Arc<LiveGrants>,
    handler: &SyscallHandler,
    copies: Arc<runtime::Copies>,
) -> FailureExplainer {
    let (context, grants, handler) = (Arc::clone(context), Arc::clone(grants), handler.clone());
    Box::new(move |FailedCommand { status, started, reached }| {
        let loaded = grants.loaded();
        let mut notes = advice::on_denials(
            status,
            &handler.denials(&loaded, Some(started), &copies.read_so_far()),
            &[],
            &context,
            &loaded,
        );
        notes.extend(reached.into_iter().map(|limit| advice::on_limit(limit, &loaded.profile.limits)));
        notes
    })
}
