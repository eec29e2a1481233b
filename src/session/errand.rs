//! A session with a broker and a log, but no command: for what Stockade itself does to a workspace or a server.

use std::sync::Arc;

use anyhow::Result;
use broker::{Authority, Broker, Credentials, DecisionPoint, Proxies, Settings, Trust};
use ledger::{Layers, Log};
use profiles::Loaded;

use super::{advice, start_record};
use crate::context::Context;
use crate::keyring::keyring;
use crate::output::say;
use crate::plan::rules::SessionRules;
use crate::review::office::Office;
use crate::review::origin::Source;

pub struct Errand {
    pub id: String,
    pub broker: Broker,
    log: Arc<Log>,
}

impl Errand {
    /// `words` follow `stockade` in its log.
    pub fn start(
        context: &Context,
        loaded: &Loaded,
        source: Source,
        credentials: Credentials,
        words: &[&str],
    ) -> Result<Self> {
        let (actor, ledger) = (context.actor(loaded)?, context.state.ledger());
        let mut hosts = loaded.profile.hosts.clone();
        credentials.absent.iter().for_each(|credential| hosts.unbind(credential));
        let (rules, proxies) = (SessionRules::read(loaded, &actor)?, Proxies::for_profile(&loaded.profile)?);
        let (trust, decision_point) = (Trust::load(loaded)?, DecisionPoint::load(loaded, &keyring(context, loaded)?)?);
        let (authority, review) =
            (Authority::new(&actor.session)?, Office::open(context, loaded, source, &credentials.absent, None));

        let command = ["stockade"].iter().chain(words).map(ToString::to_string).collect();
        let layers = Layers { gate: true, ..Layers::default() };
        context.state.create(&ledger.logs)?;
        let id = actor.session.clone();
        let log = Arc::new(ledger.begin(&id, start_record(&actor, loaded, layers, command, rules.digest, &proxies))?);
        let (rules, own_log, bounds, state) =
            (rules.loaded, Arc::clone(&log), context.bounds(loaded), context.state.root.clone());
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
        Ok(Self { id, broker: Broker::start(settings)?, log: own_log })
    }

    /// With `tells`, the user hears of the proposals that it leaves open.
    pub fn end(self, succeeded: bool, tells: bool) -> Result<()> {
        let remains = self.broker.stop();
        remains.problems.iter().for_each(|problem| say(problem));
        advice::tell_of_proposals(if tells { &remains.open_proposals } else { &[] });
        Ok(self.log.end((!succeeded).into())?)
    }
}
