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

#[cfg(test)]
mod tests {
    use super::*;

    const MINUTE: Duration = Duration::from_mins(1);

    fn due_for_renewal(expires: SystemTime) -> Lease<&'static str> {
        let held = Held { value: "old", renew: SystemTime::UNIX_EPOCH, expires };
        Lease(Mutex::new(State { held: Some(held), failure: None }))
    }

    #[test]
    fn renewal_falls_due_five_minutes_before_expiry() {
        let expires = SystemTime::now() + 60 * MINUTE;
        assert_eq!(Held::new((), expires).map(|held| held.renew), Ok(expires - 5 * MINUTE));
    }

    #[tokio::test]
    async fn a_value_that_is_due_is_renewed_once_though_still_valid() {
        let later = SystemTime::now() + 60 * MINUTE;
        let lease = due_for_renewal(later);
        assert_eq!(lease.get(async { Ok(("new", later)) }).await, Ok("new"));
        assert_eq!(lease.get(async { Ok(("newer", later)) }).await, Ok("new"));
    }

    #[tokio::test]
    async fn a_failed_renewal_keeps_the_old_value_only_until_it_expires() {
        let fail = || async { Err("down".to_owned()) };
        assert_eq!(due_for_renewal(SystemTime::now() + 60 * MINUTE).get(fail()).await, Ok("old"));
        assert_eq!(due_for_renewal(SystemTime::now() - MINUTE).get(fail()).await, Err("down".to_owned()));
    }
}
