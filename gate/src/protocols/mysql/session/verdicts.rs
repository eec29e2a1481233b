//! Has a statement authorized, or proposed with a count of the rows at stake.

use std::io;

use ipc::{CallDraft, Refusal};
use ledger::{Form, Payload};
use policy::mysql::Query;
use policy::{Call, Finding, Operation};

use super::{MysqlSession, Parsed};
use crate::body::STORED;
use crate::permit::{self, Permitted};
use crate::request::malformed;

const MAX_COUNTS: usize = 8;

impl<'a> MysqlSession<'a> {
    pub(super) fn call(&self, operations: Vec<Operation>) -> Call<'a> {
        Call { operations, ..self.connection.call(&self.gate.hosts, false, None) }
    }

    pub(super) async fn refuse(&mut self, fault: &str) -> Refusal {
        permit::refuse_for(
            self.gate,
            &mut self.call(vec![self.url.connecting(&self.context.database)]),
            malformed(fault),
        )
        .await
    }

    /// With no permit, there is no outcome to record.
    pub(super) async fn authorize(
        &mut self,
        operations: Vec<Operation>,
        Parsed { text, query, database, .. }: &Parsed,
        values: &[u8],
        can_count: bool,
    ) -> io::Result<Result<Option<Permitted<()>>, Refusal>> {
        let (gate, mut call) = (self.gate, self.call(operations));
        if self.reads.covers(gate, &call).await {
            return Ok(Ok(None));
        }
        let permitted = match permit::authorize(gate, &call, ()).await {
            Err((Refusal::NeedsReview(_), ())) if text.len() + values.len() > STORED.bytes => {
                Err(permit::refuse_for(gate, &mut call, Finding::TooLarge(STORED.advice)).await)
            }
            Err((Refusal::NeedsReview(_), ())) => {
                let counts = if can_count { self.count_rows(query).await? } else { Vec::new() };
                // With another number of rows, it is another call.
                let dedup_key =
                    serde_json::json!([database, counts, ledger::digest(values), ledger::digest(text)]).to_string();
                let shown = (!values.is_empty()).then(|| {
                    format!("With these values, as they were sent: {:.2000}", values.escape_ascii().to_string())
                });
                let mut operations = call.operations.clone();
                if let Some(first) = operations.first_mut() {
                    first.evidence = [&counts[..], shown.as_slice()].concat().join("\n");
                }
                let payload = Payload {
                    url: self.url.0.clone(),
                    body: text.clone(),
                    operations,
                    needs_client: true,
                    ..Payload::default()
                };
                let draft = CallDraft { dedup_key: Some(dedup_key), ..CallDraft::new(Form::Statement, payload) };
                permit::propose(gate, self.connection, &call, draft).await.map(|permitted| permitted.map(drop))
            }
            ruled => ruled.map_err(|(refusal, ())| refusal),
        };
        Ok(permitted.inspect(|permitted| self.reads.remember(call, permitted)).map(Some))
    }

    /// On the client's own connection, which sees what its transaction has done.
    async fn count_rows(&mut self, query: &Query) -> io::Result<Vec<String>> {
        let start = match self.is_mariadb {
            true => "SET STATEMENT max_statement_time = 3 FOR SELECT",
            false => "SELECT /*+ MAX_EXECUTION_TIME(3000) */",
        };
        let mut lines = Vec::new();
        for (table, clauses) in query.counts().into_iter().take(MAX_COUNTS) {
            lines.push(
                match self.server.ask(format!("{start} CAST(COUNT(*) AS BINARY) {clauses}").as_bytes()).await? {
                    Ok(values) => format!("{table}: {} rows, counted", values.concat()),
                    Err(refused) => format!("{table}: its rows could not be counted: {refused}"),
                },
            );
        }
        Ok(lines)
    }
}
