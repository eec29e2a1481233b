//! The gate's life. It is started when a socket first has something for it, and it is never started again: once it has
//! gone, the session has no network.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use ipc::{Entrance, GateOrder, NetworkCall};
use ledger::{Event, ProposalState};
use net::lock;
use policy::{Decision, RuleId};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::process::{Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, pidfd_open, pidfd_send_signal, waitid};

use super::Monitor;
use crate::pause::Pause;
use crate::request::Request;

/// For the gate to report its open calls, before it is killed.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_DIAGNOSTICS: u64 = 1 << 20;

/// Makes the command that confines itself and runs `gate::run`. Its standard input brings a [`ipc::GateConfig`] in JSON, and
/// its standard output is the socket to the supervisor.
pub type GateLauncher = fn() -> Command;

pub struct GateProcess {
    monitor: Arc<Monitor>,
    launcher: GateLauncher,
    /// Its end of the socket, and what makes its configuration, until a thread has taken those.
    unused: Mutex<Option<(UnixStream, Configure)>>,
}

type Configure = Box<dyn FnOnce() -> io::Result<Vec<u8>> + Send>;

#[derive(Default)]
pub struct Life {
    phase: Mutex<Phase>,
    changed: Condvar,
    was_told_to_stop: AtomicBool,
    /// Whether it has been given grants. Until then, a change of those needs no order.
    is_configured: AtomicBool,
}

#[derive(Default)]
enum Phase {
    #[default]
    Idle,
    /// With its pidfd.
    Running(OwnedFd),
    /// It was told to stop, and is being killed for taking too long.
    Overdue(OwnedFd),
    Ended,
}

impl GateProcess {
    pub fn new(monitor: Arc<Monitor>, launcher: GateLauncher, socket: UnixStream, config: Configure) -> Self {
        Self { monitor, launcher, unused: Mutex::new(Some((socket, config))) }
    }

    /// Only the first call counts.
    pub fn start_on_demand(&self, entrances: Vec<(Entrance, OwnedFd)>) -> io::Result<()> {
        let Some((socket, config)) = lock(&self.unused).take() else { return Ok(()) };
        let monitor = Arc::clone(&self.monitor);
        let launcher = self.launcher;
        thread::Builder::new().name("monitor".into()).spawn(move || {
            let life = &monitor.life;
            let pause = &monitor.authorizer.review.pause;
            let started = wait_for_work(&socket, &entrances).and_then(|()| life.start(launcher, socket, pause));
            let cause = match started {
                Ok(Some(child)) => {
                    let supervised =
                        catch_unwind(AssertUnwindSafe(|| supervise(&monitor, life, child, entrances, config)));
                    life.kill();
                    supervised.unwrap_or_else(|_| Some("the thread that serves it crashed".into()))
                }
                Ok(None) => return,
                Err(error) => Some(format!("it cannot be started: {error}")),
            };
            let was_overdue = matches!(*lock(&life.phase), Phase::Overdue(_));
            monitor.gate_has_gone(cause.filter(|_| !was_overdue));
            *lock(&life.phase) = Phase::Ended;
            life.changed.notify_all();
        })?;
        Ok(())
    }

    /// Returns when the gate has gone, and the outcome of each call is on the record.
    pub fn stop(self) {
        let life = &self.monitor.life;
        // A command can connect and exit before the gate has started, and that attempt belongs on the record too.
        let is_due = lock(&self.unused).is_none() && self.monitor.channel.has_been_used();
        let phase = life.changed.wait_while(lock(&life.phase), |phase| is_due && matches!(phase, Phase::Idle));
        let mut phase = phase.unwrap_or_else(PoisonError::into_inner);
        if !matches!(*phase, Phase::Running(_)) {
            *phase = Phase::Ended;
            return;
        }
        life.was_told_to_stop.store(true, Ordering::SeqCst);
        // A gate that has stopped reading must not hold up the end.
        let channel = Arc::clone(&self.monitor.channel);
        let _ = thread::Builder::new().spawn(move || channel.tell(&GateOrder::Stop, &[]));
        let lasts = |phase: &mut Phase| !matches!(phase, Phase::Ended);
        let waited = life.changed.wait_timeout_while(phase, STOP_TIMEOUT, lasts);
        let (mut phase, _) = waited.unwrap_or_else(PoisonError::into_inner);
        if let Phase::Running(process) = std::mem::replace(&mut *phase, Phase::Ended) {
            *phase = Phase::Overdue(process);
        }
        drop(phase);
        life.kill();
        self.monitor.channel.close();
        drop(life.changed.wait_while(lock(&life.phase), lasts));
    }
}

impl Life {
    /// `None` if the session has ended meanwhile.
    fn start(&self, launcher: GateLauncher, socket: UnixStream, pause: &Pause) -> io::Result<Option<Child>> {
        let mut phase = lock(&self.phase);
        while pause.is_on() {
            drop(phase);
            pause.wait();
            phase = lock(&self.phase);
        }
        if !matches!(*phase, Phase::Idle) {
            return Ok(None);
        }
        let mut command = launcher();
        // In a group of its own, it does not get the user's Ctrl-C.
        command.env_clear().current_dir("/").process_group(0);
        let child = command.stdin(Stdio::piped()).stdout(OwnedFd::from(socket)).stderr(Stdio::piped()).spawn()?;
        *phase = Phase::Running(pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?);
        self.changed.notify_all();
        tracing::debug!(process = child.id(), "started the gate");
        Ok(Some(child))
    }

    fn kill(&self) {
        if let Phase::Running(process) | Phase::Overdue(process) = &*lock(&self.phase) {
            // It may have ended by itself.
            let _ = pidfd_send_signal(process, Signal::KILL);
        }
    }
}

/// An order in the gate's socket, or a client at an entrance.
fn wait_for_work(socket: &UnixStream, entrances: &[(Entrance, OwnedFd)]) -> io::Result<()> {
    let sources = entrances.iter().map(|(_, socket)| socket.as_fd()).chain([socket.as_fd()]);
    let mut sources: Vec<_> = sources.map(|source| PollFd::from_borrowed_fd(source, PollFlags::IN)).collect();
    Ok(rustix::io::retry_on_intr(|| poll(&mut sources, None)).map(drop)?)
}

/// Serves the gate for as long as it lives. Returns what ended it, unless it obeyed an order to stop.
fn supervise(
    monitor: &Arc<Monitor>,
    life: &Life,
    mut child: Child,
    entrances: Vec<(Entrance, OwnedFd)>,
    config: Configure,
) -> Option<String> {
    let last_words = child.stderr.take().map(read_diagnostics);
    life.is_configured.store(true, Ordering::SeqCst);
    let configured =
        config().and_then(|config| child.stdin.take().map_or(Ok(()), |mut input| input.write_all(&config)));
    for (entrance, socket) in entrances {
        // If this fails, so does the reading below.
        let _ = monitor.channel.tell(&GateOrder::Serve(entrance), &[socket.as_fd()]);
    }
    let broken =
        configured.err().unwrap_or_else(|| monitor.channel.read_requests(|id, body| monitor.receive(id, body)));
    life.kill();
    let status = child.wait();
    let last_words = last_words.and_then(|reader| reader.ok()?.join().ok()?);
    match status {
        _ if broken.kind() == io::ErrorKind::InvalidData => {
            Some(format!("it sent a message that cannot be read: {broken}"))
        }
        // The session may end because the gate has died, so to have been told is not enough.
        Ok(status) if status.success() && life.was_told_to_stop.load(Ordering::SeqCst) => None,
        Ok(status) => last_words.or(Some(format!("it ended with {status}"))),
        Err(error) => last_words.or(Some(format!("it ended: {error}"))),
    }
}

/// The gate has no way to the user's terminal. This thread returns the last line of its standard error.
fn read_diagnostics(stream: impl Read + Send + 'static) -> io::Result<JoinHandle<Option<String>>> {
    thread::Builder::new().name("gate-stderr".into()).spawn(|| {
        let lines = BufReader::new(stream.take(MAX_DIAGNOSTICS)).lines().map_while(Result::ok);
        lines.last().map(|line| ledger::masked_start(line.trim_start_matches("stockade: "), 500))
    })
}

impl Monitor {
    /// Returns once the gate has stopped. It is the kernel that holds it, so this rests on nothing that the gate does.
    pub fn pause(&self) {
        self.authorizer.review.pause.set(true);
        if let Phase::Running(process) = &*lock(&self.life.phase)
            && pidfd_send_signal(process, Signal::STOP).is_ok()
        {
            let stopped_or_gone = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            // This fails if it has been reaped meanwhile.
            let _ = rustix::io::retry_on_intr(|| waitid(WaitId::PidFd(process.as_fd()), stopped_or_gone));
        }
    }

    pub fn resume(&self) {
        let phase = lock(&self.life.phase);
        if let Phase::Running(process) = &*phase {
            // It may have been killed.
            let _ = pidfd_send_signal(process, Signal::CONT);
        }
        self.authorizer.review.pause.set(false);
    }

    pub fn gate_is_configured(&self) -> bool {
        self.life.is_configured.load(Ordering::SeqCst)
    }

    /// `cause` is there if nobody asked it to go.
    fn gate_has_gone(&self, cause: Option<String>) {
        let recorder = &self.authorizer.recorder;
        lock(&self.presence).clear();
        if let Some(cause) = &cause {
            let remedy = "Start a new session.";
            (self.warn)("the gate has failed, so this session has no network from now on");
            recorder
                .problem(format!("the gate failed, and the session had no network from then on: {cause}\n{remedy}"));
            self.record_failure(
                format!("The gate failed, so every connection is refused from now on: {cause}."),
                remedy,
            );
        }
        self.channel.close();
        self.connections.close_all();
        let note = if cause.is_some() { "the gate failed" } else { "the session ended" };
        let note = format!("{note} before the reply came");
        let (outcomes, approvals) = self.permits.close(&note);
        for outcome in outcomes {
            recorder.append(Event::Outcome(outcome));
        }
        for approval in approvals {
            approval.settle(ProposalState::Unknown, &note);
        }
    }

    fn record_failure(&self, why: String, remedy: &str) {
        let Ok(host) = ipc::INTERNAL_HOST.parse() else { return };
        let call = NetworkCall { host, port: 0, tls: false, http: None, finding: None, operations: Vec::new() };
        let action = policy::Action { resource: "the network".into(), ..call.under(&Default::default()).action() };
        let denial = Decision::denial(RuleId::GateFailed, why, remedy, &action);
        // If this fails, the user hears of it.
        let _ = self.authorizer.recorder.record(&Request::Network(call), denial, None);
    }
}
