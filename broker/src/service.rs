//! Runs the gate on a thread of its own, for the length of one session.

use std::io;
use std::net::{TcpListener, UdpSocket};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use http_body_util::BodyExt;
use ledger::{Event, Log, Proposal};
use policy::{Actor, Bounds};
use profiles::Hosts;
use tokio::runtime::Builder;
use tokio::sync::oneshot;

use crate::credentials::CredentialStore;
use crate::gate::{self, Door, Gate, Served, entrances, resolver};
use crate::notices::Notices;
use crate::permit::Judge;
use crate::upstream::Upstream;
use crate::{Authority, Credentials, DecisionPoint, Notice, PolicySet, Proxies, ReviewSettings, Trust};

pub struct Settings {
    pub actor: Actor,
    pub hosts: Hosts,
    pub rules: PolicySet,
    pub trust: Trust,
    pub proxies: Proxies,
    pub credentials: Credentials,
    pub authority: Authority,
    pub decision_point: Option<DecisionPoint>,
    pub review: ReviewSettings,
    pub bounds: Bounds,
    /// A folder that no session can reach.
    pub state: PathBuf,
    pub log: Arc<Log>,
}

/// What is left when the broker has stopped.
pub struct ShutdownReport {
    pub notices: Vec<Notice>,
    /// The user must hear of these even if the command succeeded.
    pub problems: Vec<String>,
    pub open_proposals: Vec<Proposal>,
}

pub struct Broker {
    door: Door,
    stop: oneshot::Sender<()>,
    thread: JoinHandle<Vec<String>>,
    _following: Option<crate::team::AbortOnDrop>,
}

impl Broker {
    pub fn start(settings: Settings) -> io::Result<Self> {
        let Settings {
            actor,
            hosts,
            rules,
            trust,
            proxies,
            credentials,
            authority,
            decision_point,
            review,
            bounds,
            state,
            log,
        } = settings;
        let hosts = Arc::new(hosts);
        let upstream = Arc::new(Upstream::new(Arc::clone(&hosts), trust, proxies));
        let wallet = CredentialStore::open(credentials, actor.clone(), Arc::clone(&upstream), Some(Arc::clone(&log)));
        let judge = Arc::new(Judge {
            actor,
            rules,
            decision_point,
            upstream,
            log,
            notices: Notices::default(),
            flood: Default::default(),
        });
        let own = Arc::clone(&judge);
        let follow_rules = move |shared: &[_]| {
            own.note(Event::Rules { digest: own.rules.replace_shared(shared) });
        };
        let following = judge.rules.team.as_ref().map(|team| team.follow_rules(follow_rules));
        let _following = following.transpose().map_err(io::Error::other)?.map(crate::team::AbortOnDrop);
        let gate = Arc::new(Gate::new(judge, hosts, wallet, authority, review, bounds, state));

        let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(16).build()?;
        let door = Door { gate: Arc::clone(&gate), runtime: runtime.handle().clone() };
        let (stop, stopped) = oneshot::channel();
        let thread = thread::Builder::new().name("gate".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.block_on(gate.desk.close());
            let unrevoked = runtime.block_on(gate.wallet.revoke());
            // Drops every task, and so records each outcome, without waiting for a slow name lookup.
            runtime.shutdown_background();
            unrevoked.into_iter().map(|(_, problem)| problem).collect()
        })?;
        Ok(Self { door, stop, thread, _following })
    }

    /// Serves the sockets on which the session looks names up.
    pub fn answer_lookups(&self, udp: UdpSocket, tcp: TcpListener) -> io::Result<()> {
        let _entered = self.door.runtime.enter();
        udp.set_nonblocking(true)?;
        tokio::spawn(resolver::serve_udp(Arc::clone(&self.door.gate), udp.try_into()?));
        self.accept(tcp, resolver::converse)
    }

    pub fn serve_as_proxy(&self, listener: TcpListener) -> io::Result<()> {
        self.accept(listener, entrances::serve_as_proxy)
    }

    /// A connection's own address there is where it meant to go.
    pub fn serve_port(&self, listener: TcpListener) -> io::Result<()> {
        self.accept(listener, |gate, stream| async {
            if let Ok(destination) = stream.local_addr() {
                gate.serve(stream, destination).await;
            }
        })
    }

    fn accept<F: Served>(
        &self,
        listener: TcpListener,
        serve: fn(Arc<Gate>, tokio::net::TcpStream) -> F,
    ) -> io::Result<()> {
        let (_entered, gate) = (self.door.runtime.enter(), Arc::clone(&self.door.gate));
        listener.set_nonblocking(true)?;
        tokio::spawn(entrances::accept(listener.try_into()?, move |stream| serve(Arc::clone(&gate), stream)));
        Ok(())
    }

    pub fn door(&self) -> Door {
        self.door.clone()
    }

    /// Carries out an approved proposal, and writes out the body of its reply.
    pub fn execute(&self, id: &str, mut write: impl FnMut(&[u8])) -> Result<(), String> {
        self.door.runtime.block_on(async {
            let mut body = gate::execute(&self.door.gate, id).await?.into_body();
            while let Some(frame) = body.frame().await {
                frame
                    .map_err(|cause| format!("its reply was cut short: {cause}"))?
                    .data_ref()
                    .iter()
                    .for_each(|data| write(data));
            }
            Ok(())
        })
    }

    /// Settles an unknown outcome by the target's state, or says why that cannot.
    pub fn check_destination(&self, id: &str) -> Result<(), String> {
        self.door.runtime.block_on(gate::check_destination(&self.door.gate, id))
    }

    /// Revokes what it can, and closes every connection.
    pub fn stop(self) -> ShutdownReport {
        drop(self.stop);
        let mut problems = self.thread.join().unwrap_or_else(|_| vec!["the gate crashed during this session".into()]);
        let Gate { desk, judge, .. } = self.door.gate.as_ref();
        problems.append(&mut crate::lock(&desk.unrecorded));
        judge.flood.rest().into_iter().for_each(|rest| judge.note(Event::Omitted(rest)));
        ShutdownReport { open_proposals: desk.still_open(), notices: judge.notices.take(), problems }
    }
}
