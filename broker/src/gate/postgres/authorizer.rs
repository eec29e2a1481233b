//! Puts each statement of one connection to the rules, and to a reviewer if they ask for one.

use std::collections::HashSet;

use ledger::Form;
use policy::sql::{Command, SearchPath, Tables};
use policy::{Call, Finding, Operation, Verdict};
use profiles::{ResourceKind, Verb};

use super::machine::{Query, Question};
use super::{Connection, counts};
use crate::gate::review::{self, Asked, Leave, STORED};
use crate::permit::{Permit, Refusal};

const MAX_READS_KNOWN: usize = 10_000;

pub struct Authorizer<'a> {
    connection: &'a Connection<'a>,
    permit: &'a Permit,
    /// Each was allowed and logged under `rules_version`, and is not logged again.
    allowed_reads: HashSet<(String, String)>,
    rules_version: Option<u64>,
}

impl<'a> Authorizer<'a> {
    pub fn new(connection: &'a Connection<'a>, permit: &'a Permit) -> Self {
        Self { connection, permit, allowed_reads: HashSet::new(), rules_version: None }
    }

    /// `tables` gives a copy to try the statements on. With no `Leave`, there is no outcome to record.
    pub async fn authorize(
        &mut self,
        question: &Question,
        tables: impl Fn() -> Tables,
    ) -> Result<Option<Leave>, Refusal> {
        let Connection { gate, dialled, .. } = self.connection;
        let (judge, query) = (&gate.judge, &question.query);
        let mut call = self.call(query, &mut Tables::default());
        if !call.operations.iter().all(is_plain_read) {
            call = self.call(query, &mut tables());
        }
        let malformed =
            |call, fault: &str| judge.turn_away(&Call { finding: Some(Finding::Malformed(fault.into())), ..call });
        if let Some(fault) = question.fault {
            return Err(malformed(call, fault));
        }
        if self.is_still_allowed(&call).await {
            return Ok(None);
        }
        if question.is_parse {
            let decision = judge.decide(&call).await;
            return if decision.verdict == Verdict::Deny { Err(judge.refuse(&call, decision)) } else { Ok(None) };
        }
        let text = Some(&query.text)
            .filter(|text| text.len() <= STORED.bytes)
            .filter(|_| !query.commands().any(|command| matches!(command, Command::Prepare(_))))
            .and_then(|text| str::from_utf8(text).ok());
        if text.is_none() && judge.decide(&call).await.verdict == Verdict::Review {
            return Err(malformed(call, "it needs review, so send it by itself with no PREPARE, and within 1 MiB"));
        }
        let asked = async { self.proposal(question, text.unwrap_or_default(), &call, tables().path).await };
        let leave = review::obtain(gate, dialled, &call, asked).await?;
        if !leave.is_approved() && self.allowed_reads.len() < MAX_READS_KNOWN {
            let reads = call.operations.into_iter().filter(is_plain_read);
            self.allowed_reads.extend(reads.map(|operation| (operation.name, operation.action.resource)));
        }
        Ok(Some(leave))
    }

    fn call(&self, query: &Query, tables: &mut Tables) -> Call<'a> {
        let database = &self.connection.database;
        self.connection.call(match &query.statements {
            Ok(statements) => database.operations(statements, tables),
            Err(cause) => vec![database.unread(cause)],
        })
    }

    /// Whether it only repeats reads that were logged, and nothing has withdrawn them since.
    async fn is_still_allowed(&mut self, call: &Call<'_>) -> bool {
        let judge = &self.connection.gate.judge;
        let version = judge.rules.version();
        if version != self.rules_version || version.is_none() {
            self.allowed_reads.clear();
            self.rules_version = version;
        }
        let is_logged = call.operations.iter().all(|operation| {
            is_plain_read(operation)
                && self.allowed_reads.contains(&(operation.name.clone(), operation.action.resource.clone()))
        });
        // A decision point does not say when its policy changes.
        is_logged
            && (call.operations.is_empty()
                || judge.decision_point.is_none()
                || judge.decide(call).await.verdict == Verdict::Allow)
    }

    async fn proposal(&self, question: &Question, text: &str, call: &Call<'_>, path: SearchPath) -> Asked {
        let (Question { query, values, .. }, Connection { login, database, .. }) = (question, self.connection);
        let evidence = counts::evidence(self.connection, self.permit, &path, query, values).await;
        // With other tables or another number of rows, it is another call.
        let counted: Vec<_> = evidence.lines().filter(|line| line.ends_with(counts::COUNTED)).collect();
        let identity = (&login.user, path.history(), counted, &query.types, ledger::digest(values), text);
        let dedup_key = Some(serde_json::json!(identity).to_string());
        let mut asked = Asked { dedup_key, ..Asked::held(Form::Statement, database.0.clone(), text.to_owned().into()) };
        asked.payload.operations.clone_from(&call.operations);
        if let Some(first) = asked.payload.operations.first_mut() {
            first.evidence = evidence;
        }
        asked
    }
}

fn is_plain_read(operation: &Operation) -> bool {
    (operation.action.verb, operation.action.kind) == (Verb::Read, ResourceKind::Database)
}
