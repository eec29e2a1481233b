//! A session with a broker and a log, but no command: for what Stockade itself does to a workspace or a server.

use anyhow::Result;
use broker::{Broker, Credentials, Keyring};
use ledger::Layers;
use profiles::Loaded;

use crate::brokering::{BrokerKeys, BrokerOptions, RunningBroker};
use crate::context::Context;
use crate::lifecycle::report_open_proposals;
use crate::plan::rules::SessionRules;
use crate::review::origin::Source;

pub struct HeadlessSession {
    pub id: String,
    running: RunningBroker,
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
        let actor = context.actor(loaded)?;
        let rules = SessionRules::read(context, loaded, &actor, keyring.team.as_ref())?.book;
        let keys = BrokerKeys::with(context, loaded, &actor, keyring, credentials)?;
        let id = actor.session.clone();
        let options = BrokerOptions {
            actor,
            source,
            rules,
            bounds: context.bounds(loaded),
            layers: Layers { gate: true, ..Layers::default() },
            command: ["stockade"].iter().chain(words).map(ToString::to_string).collect(),
            name: None,
            asker: None,
        };
        let mut running = keys.start(context, loaded, options)?;
        running.start_upload()?;
        Ok(Self { id, running })
    }

    pub fn broker(&self) -> &Broker {
        &self.running.broker
    }

    /// With `tells`, the user hears of the proposals that it leaves open.
    pub fn end(self, succeeded: bool, tells: bool) -> Result<()> {
        let (report, log) = self.running.stop();
        report_open_proposals(if tells { &report.open_proposals } else { &[] });
        log.end((!succeeded).into(), None)
    }
}
