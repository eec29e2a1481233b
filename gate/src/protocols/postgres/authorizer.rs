//! Puts each statement of one connection to the rules, and to a reviewer if they ask for one.

use ipc::{CallDraft, Refusal};
use ledger::{Form, Payload};
use policy::sql::{Command, SearchPath, Tables};
use policy::{Call, Verdict};

use super::machine::{Query, StatementCheck};
use super::{PostgresSession, counts};
use crate::body::STORED;
use crate::permit::{self, Permitted, Ticket};
use crate::protocols::database::{Repeats, is_plain_read};
use crate::request::malformed;

pub struct StatementAuthorizer<'a> {
    session: &'a PostgresSession<'a>,
    ticket: &'a Ticket,
    reads: Repeats,
}

impl<'a> StatementAuthorizer<'a> {
    pub fn new(session: &'a PostgresSession<'a>, ticket: &'a Ticket) -> Self {
        Self { session, ticket, reads: Repeats::of(is_plain_read) }
    }

    /// `tables` gives a copy to try the statements on. With no permit, there is no outcome to record.
    pub async fn authorize(
        &mut self,
        question: &StatementCheck,
        tables: impl Fn() -> Tables,
    ) -> Result<Option<Permitted<()>>, Refusal> {
        let PostgresSession { gate, connection, .. } = self.session;
        let query = &question.query;
        let mut call = self.call(query, &mut Tables::default());
        if !call.operations.iter().all(is_plain_read) {
            call = self.call(query, &mut tables());
        }
        if let Some(fault) = question.fault {
            return Err(permit::refuse_for(gate, &mut call, malformed(fault)).await);
        }
        if self.reads.covers(gate, &call).await {
            return Ok(None);
        }
        if question.is_parse {
            return permit::check(gate, &call, true).await.refusal.map_or(Ok(None), Err);
        }
        let text = Some(&query.text)
            .filter(|text| text.len() <= STORED.bytes)
            .filter(|_| !query.commands().any(|command| matches!(command, Command::Prepare(_))))
            .and_then(|text| str::from_utf8(text).ok());
        if text.is_none() && permit::check(gate, &call, false).await.verdict == Verdict::Review {
            let fault = "it needs review, so send it by itself with no PREPARE, and within 1 MiB";
            return Err(permit::refuse_for(gate, &mut call, malformed(fault)).await);
        }
        let draft = async { self.proposal(question, text.unwrap_or_default(), &call, tables().path).await };
        let permitted = permit::authorize_or_propose(gate, connection, &call, draft).await?;
        self.reads.remember(call, &permitted);
        Ok(Some(permitted))
    }

    fn call(&self, query: &Query, tables: &mut Tables) -> Call<'a> {
        let database = &self.session.database;
        self.session.call(match &query.statements {
            Ok(statements) => database.operations(statements, tables),
            Err(cause) => vec![database.unread(cause)],
        })
    }

    async fn proposal(&self, question: &StatementCheck, text: &str, call: &Call<'_>, path: SearchPath) -> CallDraft {
        let (StatementCheck { query, values, .. }, PostgresSession { login, database, .. }) = (question, self.session);
        let evidence = counts::evidence(self.session, self.ticket, &path, query, values).await;
        // With other tables or another number of rows, it is another call.
        let counted: Vec<_> = evidence.lines().filter(|line| line.ends_with(counts::COUNTED)).collect();
        let identity = (&login.user, path.history(), counted, &query.types, ledger::digest(values), text);
        let dedup_key = Some(serde_json::json!(identity).to_string());
        let mut operations = call.operations.clone();
        if let Some(first) = operations.first_mut() {
            first.evidence = evidence;
        }
        let url = database.0.clone();
        let payload = Payload { url, body: text.into(), operations, needs_client: true, ..Payload::default() };
        CallDraft { dedup_key, ..CallDraft::new(Form::Statement, payload) }
    }
}
