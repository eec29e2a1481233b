//! Holds a short-lived credential, and renews it before it expires.

use std::time::{Duration, Instant, SystemTime};

use tokio::sync::Mutex;

/// It is renewed when a third of its life is left, or this much.
const LONGEST_MARGIN: Duration = Duration::from_mins(5);

/// Requests that waited on a failed mint share its error, and do not each try again.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub struct Lease<T>(Mutex<State<T>>);

struct State<T> {
    held: Option<Held<T>>,
    failure: Option<(Instant, String)>,
}

/// By the wall clock, which goes on while a laptop sleeps.
struct Held<T> {
    value: T,
    renew: SystemTime,
    expires: SystemTime,
}

impl<T: Clone> Lease<T> {
    pub fn new() -> Self {
        Self(Mutex::new(State { held: None, failure: None }))
    }

    /// `mint` gives a value and its expiry. It runs for one caller at a time, and only when it must.
    pub async fn get(&self, mint: impl Future<Output = Result<(T, SystemTime), String>>) -> Result<T, String> {
        let mut state = self.0.lock().await;
        let is_due = state.held.as_ref().is_none_or(|held| SystemTime::now() >= held.renew);
        if is_due && state.failure.as_ref().is_none_or(|(when, _)| when.elapsed() >= PAUSE_AFTER_FAILURE) {
            match mint.await.and_then(|(value, expires)| Held::new(value, expires)) {
                Ok(held) => *state = State { held: Some(held), failure: None },
                Err(problem) => state.failure = Some((Instant::now(), problem)),
            }
        }
        match (&state.held, &state.failure) {
            (Some(held), failure) if failure.is_none() || SystemTime::now() < held.expires => Ok(held.value.clone()),
            (_, failure) => Err(failure.as_ref().map(|(_, problem)| problem.clone()).unwrap_or_default()),
        }
    }
}

impl<T> Held<T> {
    fn new(value: T, expires: SystemTime) -> Result<Self, String> {
        let life = expires.duration_since(SystemTime::now());
        let life = life.map_err(|_| "it had expired when it arrived\nCheck this machine's clock.")?;
        Ok(Self { value, renew: expires - (life / 3).min(LONGEST_MARGIN), expires })
    }
}
