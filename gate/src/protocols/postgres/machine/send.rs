//! Passes a client's message on, or what stands in for it, and notes the reply that it is due.

use std::sync::Arc;

use policy::sql::{Command, Statement};

use super::plan::SendPlan;
use super::request::{ClientMessage, NO_TYPES, key};
use super::rewrite::{self, ABSENT, GUARD, OWN, REFUSED, Rewording};
use super::{ClientRequest, Machine, Pending, Portal, PreparedStatement, Query, StateChange, wire};

impl<G> Machine<G> {
    /// `verdict` answers the plan's question: a grant if it needs one, or the ErrorResponse that refuses it.
    pub fn send(&mut self, request: &ClientRequest<'_>, plan: SendPlan, verdict: Result<Option<G>, Vec<u8>>) {
        let ClientRequest { tag, body, message } = request;
        let just_bound = if matches!(message, ClientMessage::Describe | ClientMessage::Flush) {
            None
        } else {
            self.just_bound.take()
        };
        match (message, verdict) {
            (ClientMessage::Terminate, _) => self.write(*tag, &[]),
            (ClientMessage::CopyData, _) if self.is_copying => self.write(*tag, &[body]),
            (ClientMessage::CopyEnd, _) if self.is_copying => {
                self.write(*tag, &[body]);
                self.is_copying = false;
                // A Query may have another COPY.
                if let Some(copy) = self.pending.front_mut().filter(|copy| copy.tag == b'E') {
                    (copy.may_copy, self.needs_flush) = (false, true);
                }
            }
            // The server would ignore these. If its COPY had just failed, it would answer a Sync that is not expected.
            (ClientMessage::Sync | ClientMessage::Flush, _) if self.is_copying => {}
            (ClientMessage::CopyData | ClientMessage::CopyEnd, _) => {}
            (ClientMessage::Flush, _) => {
                self.write(*tag, &[]);
                self.needs_flush = false;
            }
            (ClientMessage::Sync, _) => {
                self.is_skipping = false;
                self.push(Pending::new(*tag), &[]);
            }
            (_, verdict) if self.is_skipping => self.batch.grants.extend(verdict.ok().flatten()),
            (_, Err(refusal)) => self.refuse(message, refusal),
            (_, Ok(grant)) => self.pass(request, plan, Pending { grant, ..Pending::new(*tag) }, just_bound),
        }
    }

    fn pass(
        &mut self,
        request: &ClientRequest<'_>,
        plan: SendPlan,
        mut entry: Pending<G>,
        just_bound: Option<(Vec<u8>, Arc<Query>)>,
    ) {
        let judged = plan.question.as_ref().map(|question| Arc::clone(&question.query));
        match &request.message {
            ClientMessage::Query { query, rest } => {
                self.note_run(judged.as_deref().unwrap_or(query), &mut entry, true);
                let text;
                (text, entry.rewording) = rewrite::query(query, &plan.absent, self.needs_guard());
                entry.change = Some(StateChange::Statement(Vec::new(), None));
                return self.push(entry, &[&text, b"\0", rest]);
            }
            ClientMessage::Parse { name, query } => {
                let prepared = PreparedStatement { query: Arc::clone(query), by_sql: None };
                entry.change = Some(StateChange::Statement(key(name).into(), Some(prepared)));
                return self.push(entry, &[name, b"\0", &query.text, b"\0", &query.types]);
            }
            ClientMessage::Bind { portal, name, values } => return self.bind([portal, name, values], plan, entry),
            ClientMessage::Execute { portal } => {
                if let Some((name, _)) = plan.absent.first() {
                    if self.mode.is_pooled || !name.is_ascii() {
                        return self.bind_absent(name.as_bytes(), entry);
                    }
                    // The portal's text is fixed, so the server's name is made absent instead.
                    self.push_own(b'C', &[b"S", name.as_bytes(), b"\0"]);
                }
                match (judged, just_bound) {
                    // The portal may have been closed since, and its name given to a cursor.
                    (Some(query), _) => self.note_run(&query, &mut entry, false),
                    (None, Some((bound, query))) if bound == key(portal) => self.note_run(&query, &mut entry, true),
                    _ => {}
                }
                entry.change = Some(StateChange::Portal(key(portal).into(), None));
            }
            ClientMessage::Close { kind: b'S', name } => {
                entry.change = Some(StateChange::Statement(key(name).into(), None))
            }
            ClientMessage::Close { kind: b'P', name } => {
                entry.change = Some(StateChange::Portal(key(name).into(), None))
            }
            _ => {}
        }
        self.push(entry, &[request.body]);
    }

    fn bind(&mut self, [portal, name, values]: [&[u8]; 3], plan: SendPlan, mut entry: Pending<G>) {
        let Some((source, question)) = plan.source.zip(plan.question) else { return self.bind_absent(name, entry) };
        if self.needs_guard() && source.each().any(|statement| !statement.is_inert) {
            self.parse_own(GUARD.as_bytes(), NO_TYPES);
            self.push_own(b'B', &[OWN, b"\0", OWN, &[0; 7]]);
            self.push_own(b'E', &[OWN, &[0; 5]]);
            self.push_own(b'C', &[b"P", OWN, b"\0"]);
            self.close_own();
        }
        let kept = source.depends_on_order().then(|| {
            let _charge = self.budget.charge(values.len());
            Arc::new(Portal { query: Arc::clone(&source), values: question.values, _charge })
        });
        entry.change = Some(StateChange::Portal(key(portal).into(), kept));
        if plan.must_parse_again {
            self.parse_own(&source.text, &source.types);
            entry.rewording.alias = Some((OWN, name.into()));
            self.push(entry, &[portal, b"\0", OWN, b"\0", values]);
            self.close_own();
        } else {
            self.push(entry, &[portal, b"\0", name, b"\0", values]);
        }
        self.just_bound = plan.absent.is_empty().then(|| (key(portal).into(), question.query));
    }

    /// Has the server say that there is no such statement, even if a function or another client has made one.
    fn bind_absent(&mut self, name: &[u8], entry: Pending<G>) {
        let mut entry = Pending { tag: b'B', ..entry };
        let stand_in = if name.is_empty() {
            self.push_own(b'C', &[b"S\0"]);
            name
        } else {
            entry.rewording.alias = Some((ABSENT, name.into()));
            ABSENT
        };
        self.push(entry, &[b"\0", stand_in, &[0; 7]]);
        self.is_skipping = true;
    }

    fn refuse(&mut self, message: &ClientMessage<'_>, refusal: Vec<u8>) {
        let entry = |tag, name: Option<&[u8]>| Pending {
            rewording: Rewording { refusal: Some(refusal), ..Rewording::default() },
            change: name.map(|name| StateChange::Statement(name.into(), None)),
            ..Pending::new(tag)
        };
        let name = match message {
            ClientMessage::Query { .. } | ClientMessage::FunctionCall { .. } => {
                return self.push(entry(b'Q', Some(b"")), &[REFUSED.as_bytes(), b"\0"]);
            }
            // A Parse that fails still drops the unnamed statement.
            ClientMessage::Parse { name: b"", .. } => b"",
            _ => OWN,
        };
        self.push(entry(b'P', Some(name)), &[name, b"\0", REFUSED.as_bytes(), b"\0", NO_TYPES]);
        self.is_skipping = true;
    }

    /// For a query that is about to run.
    fn note_run(&mut self, query: &Query, entry: &mut Pending<G>, is_certain: bool) {
        if query.statements.is_err() {
            entry.may_copy = true;
            entry.changes_by_sql.push_back(StateChange::AllStatements);
        }
        for statement in query.each() {
            if is_certain {
                self.tables.record(statement);
            } else {
                self.tables.record_uncertain(statement);
            }
            self.has_committed |= statement.commits;
            entry.may_copy |= statement.command == Some(Command::CopyIn);
            entry.changes_by_sql.extend(self.change_of(statement, query));
        }
    }

    fn change_of(&self, statement: &Statement, query: &Query) -> Option<StateChange> {
        match statement.command.as_ref()? {
            Command::Prepare(name) => {
                let text = query.text.get(statement.span.clone()).unwrap_or_default();
                let query = self.budget.query(text.into(), Ok(vec![statement.prepared()]), NO_TYPES);
                Some(StateChange::Statement(
                    name.clone().into(),
                    Some(PreparedStatement { query, by_sql: Some(self.transactions) }),
                ))
            }
            Command::Deallocate(name) => Some(StateChange::Statement(name.clone().into(), None)),
            Command::DeallocateAll => Some(StateChange::AllStatements),
            Command::Execute(..) | Command::Fetch(_) | Command::CopyIn => None,
        }
    }

    fn parse_own(&mut self, text: &[u8], types: &[u8]) {
        // An error may have kept the last one from being closed.
        self.close_own();
        self.push_own(b'P', &[OWN, b"\0", text, b"\0", types]);
    }

    fn close_own(&mut self) {
        self.push_own(b'C', &[b"S", OWN, b"\0"]);
    }

    fn push_own(&mut self, tag: u8, parts: &[&[u8]]) {
        self.push(Pending { is_own: true, ..Pending::new(tag) }, parts);
    }

    fn push(&mut self, entry: Pending<G>, parts: &[&[u8]]) {
        self.write(entry.tag, parts);
        self.needs_flush = !entry.ends_batch();
        self.has_committed &= !entry.ends_batch();
        self.pending.push_back(entry);
    }

    fn write(&mut self, tag: u8, parts: &[&[u8]]) {
        self.to_server.extend(wire::message(tag, parts));
    }
}
