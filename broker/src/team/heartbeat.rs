//! Tells the server that the session is alive. Each call is held there until it has news: an order, or other rules.

use std::sync::Arc;
use std::time::Duration;

use ledger::wire::{HEARTBEAT_WAIT, Heartbeat, HeartbeatReply, Order};
use tokio::sync::watch;

use super::request::{ApiRequest, TIMEOUT};
use super::{AbortOnDrop, Team, TeamError};

/// Short, so that an order given meanwhile is still obeyed in time.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// For a server that is too old to know the route.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(5);

/// It beats until it is dropped.
pub struct HeartbeatTask {
    is_paused: watch::Sender<bool>,
    _task: AbortOnDrop,
}

impl HeartbeatTask {
    pub fn report_paused(&self, is_paused: bool) {
        self.is_paused.send_replace(is_paused);
    }
}

impl Team {
    /// `obey` may block. It gets each order once.
    pub fn heartbeat(
        self: &Arc<Self>,
        session: &str,
        obey: impl Fn(Order) + Send + Sync + 'static,
    ) -> Result<HeartbeatTask, TeamError> {
        let (is_paused, mut changes) = watch::channel(false);
        let (team, obey) = (Arc::clone(self), Arc::new(obey));
        let route = self.in_project(&format!("sessions/{session}/heartbeat"));
        self.session.get_or_init(|| session.into());
        let beat = async move {
            let mut known = Heartbeat { paused: false, order: 0, rules: team.rules_digest() };
            // The server goes on taking the token that it last took, whatever becomes of this machine's login.
            let (mut accepted, mut refused) = (None, None);
            loop {
                let current =
                    team.bearer().await.ok().filter(|token| refused.as_ref() != Some(token) || accepted.is_none());
                let bearer = current.or_else(|| accepted.clone());
                known.paused = *changes.borrow_and_update();
                let call = ApiRequest {
                    timeout: HEARTBEAT_WAIT + TIMEOUT,
                    retry_for: Duration::ZERO,
                    ..ApiRequest::post(&route, &known)
                };
                let reply = tokio::select! {
                    reply = team.send_as::<HeartbeatReply>(bearer.as_deref(), &call) => reply,
                    Ok(()) = changes.changed() => continue,
                };
                let pause = match reply {
                    Ok(HeartbeatReply { order, rules }) => {
                        accepted = bearer;
                        if std::mem::replace(&mut known.rules, rules) != known.rules {
                            team.rules_changed.notify_one();
                        }
                        if let Some(order) = order.filter(|order| order.number > known.order) {
                            known.order = order.number;
                            let obey = Arc::clone(&obey);
                            let _ = tokio::task::spawn_blocking(move || obey(order)).await;
                        }
                        Duration::from_millis(20)
                    }
                    Err(TeamError::Unreachable { .. }) => PAUSE_AFTER_FAILURE,
                    Err(_) => {
                        let is_new = std::mem::replace(&mut refused, bearer) != refused;
                        if is_new { PAUSE_AFTER_FAILURE } else { PAUSE_AFTER_REFUSAL }
                    }
                };
                tokio::time::sleep(pause.mul_f64(1.0 + fastrand::f64())).await;
            }
        };
        Ok(HeartbeatTask { is_paused, _task: AbortOnDrop(self.runtime()?.spawn(beat).abort_handle()) })
    }
}
