//! Obeys the team's server when a person there pauses, resumes or stops the session.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ledger::wire::{Order, OrderAction};
use ledger::{Caller, Control, Event};
use net::lock;
use policy::word;

use super::state::ControlledSession;
use crate::output::say_here;

/// From SIGTERM to SIGKILL, whatever the profile's `grace`.
const GRACE: Duration = Duration::from_secs(1);

pub fn obey(session: &ControlledSession, Order { action, by, reason, .. }: Order) {
    let reason = reason.map(|reason| format!(": {reason:.200}")).unwrap_or_default();
    let who = format!("by {by:.100}, at the team's server{reason}");
    let caller = Caller {
        uid: nix::unistd::geteuid().as_raw(),
        pid: std::process::id() as i32,
        program: Some("stockade".into()),
    };
    // Each only takes something away or gives that back, so it goes ahead unrecorded too.
    let _ = session.handles.log.append(Event::Control(Control {
        call: word(action),
        by: caller,
        detail: Some(who.clone()),
    }));
    let gate = &session.handles.gate;
    let problems = match action {
        OrderAction::Pause => {
            *lock(&session.paused_by) = Some(who.clone());
            let paused = session.pause_until(&format!("somebody resumes it there. It was paused {who}"));
            gate.cut_off(&format!("The session was paused {who}."));
            paused.err().map(|error| error.to_string()).into_iter().chain(gate.revoke_credentials()).collect()
        }
        OrderAction::Resume if lock(&session.paused_by).take().is_some() && !session.is_ending() => {
            gate.reconnect();
            Vec::from_iter(session.resume().err().map(|error| error.to_string()))
        }
        OrderAction::Resume | OrderAction::Unknown => Vec::new(),
        OrderAction::Stop => {
            session.is_stopped_by_server.store(true, Ordering::Relaxed);
            gate.cut_off(&format!("The session was stopped {who}."));
            session.stop(&format!("stopped {who}"));
            // This fails only if the sandbox has ended already.
            let _ = session.handles.launcher.stop_within(GRACE);
            gate.revoke_credentials()
        }
    };
    problems.iter().for_each(|problem| say_here(problem));
}
