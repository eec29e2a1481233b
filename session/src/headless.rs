//! A session with a broker and a log, but no command: for what Stockade itself does to a workspace or a server.

use std::sync::Arc;

use anyhow::Result;
use broker::{Authority, Broker, Credentials, DecisionPoint, Keyring, Proxies, Settings, Trust, Upload};
use ledger::{Layers, Log};
use profiles::Loaded;

use crate::context::Context;
use crate::lifecycle::{finish_upload, start_record, tell_of_proposals};
use crate::output::say;
use crate::plan::rules::SessionRules;
use crate::review::office::Office;
use crate::review::origin::Source;

pub struct HeadlessSession {
    pub id: String,
    pub broker: Broker,
    log: Arc<Log>,
    upload: Option<Upload>,
}

impl HeadlessSession {
    /// For work in the workspace alone.
    pub fn without_credentials(context: &Context, loaded: &Loaded, source: Source, words: &[&str]) -> Result<Self> {
        Self::start(context, loaded, source, &crate::keyring::keyring(context, loaded)?, Credentials::default(), words)
    }

    /// `words` follow `stockade` in its log.
    pub fn start(
        context: &Context,
        loaded: &Loaded,
        source: Source,
        keyring: &Keyring,
        credentials: Credentials,
        words: &[&str],
    ) -> Result<Self> {
        let (actor, ledger) = (context.actor(loaded)?, context.state.ledger());
        let mut hosts = loaded.profile.hosts.clone();
        credentials.absent.iter().for_each(|credential| hosts.unbind(credential));
        let team = keyring.team.as_ref();
        let (rules, proxies) = (SessionRules::read(loaded, &actor, team)?.book, Proxies::for_profile(&loaded.profile)?);
        let (trust, decision_point) = (Trust::load(loaded)?, DecisionPoint::load(loaded, keyring)?);
        let (authority, review) =
            (Authority::new(&actor.session)?, Office::open(context, loaded, source, &credentials.absent, team, None));

        let command = ["stockade"].iter().chain(words).map(ToString::to_string).collect();
        let layers = Layers { gate: true, ..Layers::default() };
        context.state.create(&ledger.logs)?;
        let id = actor.session.clone();
        let start = start_record(&actor, loaded, layers, command, rules.digest.clone(), &proxies);
        let log = Arc::new(ledger.begin(&id, start, loaded.profile.limits.log().0)?);
        let upload = team.map(|team| team.upload(&id, &log)).transpose()?;
        let (own_log, bounds, state) = (Arc::clone(&log), context.bounds(loaded), context.state.root.clone());
        let settings = Settings {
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
        };
        Ok(Self { id, broker: Broker::start(settings)?, log: own_log, upload })
    }

    /// With `tells`, the user hears of the proposals that it leaves open.
    pub fn end(self, succeeded: bool, tells: bool) -> Result<()> {
        let remains = self.broker.stop();
        remains.problems.iter().for_each(|problem| say(problem));
        tell_of_proposals(if tells { &remains.open_proposals } else { &[] });
        let ended = self.log.end((!succeeded).into());
        finish_upload(self.upload);
        Ok(ended?)
    }
}
