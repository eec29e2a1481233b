//! Says what a client's message would run, or that the server must answer first.
//!
//! A prepared statement is judged at each Bind, since FETCH can run a portal too. If the verdict depends on the order
//! of statements, and the Execute does not follow at once, it is judged again there.

use std::collections::HashMap;
use std::io;
use std::ops::Range;
use std::sync::Arc;

use policy::sql::{Command, MAX_QUERY, Statement};

use super::request::{ClientMessage, key};
use super::wire::{self, broken};
use super::{ClientRequest, Machine, Portal, PreparedStatement, Query, StateChange};

const MAX_PENDING: usize = 4096;
const MAX_HELD_BYTES: usize = 3 * MAX_QUERY;

#[derive(Default)]
pub struct SendPlan {
    /// With none, the message needs no verdict.
    pub question: Option<StatementCheck>,
    /// For a Bind, its statement as the client gave it.
    pub(super) source: Option<Arc<Query>>,
    /// For a Bind: the server may have another statement under that name.
    pub(super) must_parse_again: bool,
    /// The names that an EXECUTE gives and the client has not prepared, and where they are in the text.
    pub(super) absent: Vec<(String, Range<usize>)>,
}

pub struct StatementCheck {
    /// Each EXECUTE in it is joined with what it runs.
    pub query: Arc<Query>,
    /// Those of a Bind or a FunctionCall.
    pub values: Vec<u8>,
    /// A Parse runs nothing yet, so only a denial counts.
    pub is_parse: bool,
    /// Why it must be refused, whatever the rules say.
    pub fault: Option<&'static str>,
}

enum Stop {
    Wait,
    Broken(&'static str),
}

fn wait_if(condition: bool) -> Result<(), Stop> {
    if condition { Err(Stop::Wait) } else { Ok(()) }
}

impl<G> Machine<G> {
    /// With `None`, pass on `to_server`, wait for a reply, and ask again.
    pub fn plan(&mut self, request: &ClientRequest<'_>) -> io::Result<Option<SendPlan>> {
        match self.try_plan(&request.message) {
            Ok(plan) => Ok(Some(plan)),
            Err(Stop::Broken(problem)) => Err(broken(problem)),
            Err(Stop::Wait) => {
                if std::mem::take(&mut self.needs_flush) {
                    self.to_server.extend(wire::message(b'H', &[]));
                }
                Ok(None)
            }
        }
    }

    fn try_plan(&self, message: &ClientMessage<'_>) -> Result<SendPlan, Stop> {
        wait_if(!self.is_copying && self.pending.back().is_some_and(|last| last.may_copy))?;
        match message {
            ClientMessage::CopyData | ClientMessage::CopyEnd | ClientMessage::Flush | ClientMessage::Terminate => {
                return Ok(SendPlan::default());
            }
            ClientMessage::Sync if self.is_copying => return Ok(SendPlan::default()),
            _ if self.is_copying => return Err(Stop::Broken("the client sent a statement in the middle of a COPY")),
            _ if self.is_skipping => return Ok(SendPlan::default()),
            _ => {}
        }
        // If a function lifts the read-only default, the server says so at the end of that batch.
        // A pooler may give the connection away there, and lose the replies to the next.
        let is_one_at_a_time = self.mode.is_read_only || self.mode.is_pooled;
        wait_if(self.pending.len() >= MAX_PENDING || (is_one_at_a_time && self.has_open_batches()))?;
        if self.budget.used() > MAX_HELD_BYTES {
            wait_if(!self.pending.is_empty())?;
            return Err(Stop::Broken(
                "its prepared statements and portals take over 192 MiB\nClose those that are done.",
            ));
        }
        match message {
            ClientMessage::Query { query, .. } => self.plan_run(query, &[0; 6]),
            ClientMessage::FunctionCall { query, values } => self.plan_run(query, values),
            ClientMessage::Parse { query, .. } => self.plan_parse(query),
            ClientMessage::Bind { portal, name, values } => self.plan_bind(portal, name, values),
            ClientMessage::Execute { portal }
                if self.just_bound.as_ref().is_none_or(|(bound, _)| bound != key(portal)) =>
            {
                self.portal(key(portal))?
                    .map_or(Ok(SendPlan::default()), |portal| self.plan_run(&portal.query, &portal.values))
            }
            _ => Ok(SendPlan::default()),
        }
    }

    fn has_open_batches(&self) -> bool {
        self.pending.iter().any(|entry| entry.ends_batch())
    }

    fn plan_parse(&self, query: &Arc<Query>) -> Result<SendPlan, Stop> {
        wait_if(query.depends_on_order() && self.has_open_batches())?;
        let mut query = Arc::clone(query);
        // What an EXECUTE runs is known only when it does.
        if query.commands().any(|command| matches!(command, Command::Execute(..))) {
            let statements = query.each().map(|statement| statement.executing(None)).collect();
            query = self.budget.query(query.text.clone(), Ok(statements), &query.types);
        }
        Ok(SendPlan {
            question: Some(StatementCheck { query, values: Vec::new(), is_parse: true, fault: None }),
            ..SendPlan::default()
        })
    }

    fn plan_bind(&self, portal: &[u8], name: &[u8], values: &[u8]) -> Result<SendPlan, Stop> {
        let Some((prepared, is_of_this_batch)) = self.statement(key(name))? else { return Ok(SendPlan::default()) };
        // Another encoding can spell the same name with other bytes, unless it is ASCII.
        let is_certain = if self.mode.is_pooled { name.is_empty() && is_of_this_batch } else { name.is_ascii() };
        if !is_certain && prepared.by_sql.is_some() {
            return Ok(SendPlan::default());
        }
        let mut plan = self.plan_run(&prepared.query, values)?;
        if let Some(question) = &mut plan.question
            && !portal.is_ascii()
            && prepared.query.depends_on_order()
        {
            question.fault = Some("give its portal a name in ASCII");
        }
        Ok(SendPlan { source: Some(Arc::clone(&prepared.query)), must_parse_again: !is_certain, ..plan })
    }

    fn plan_run(&self, query: &Arc<Query>, values: &[u8]) -> Result<SendPlan, Stop> {
        // What is the session's own depends on how the batches before this one end.
        wait_if(query.depends_on_order() && self.has_open_batches())?;
        let (mut fault, mut has_committed) = (None, self.has_committed);
        for statement in query.each() {
            if self.mode.is_read_only && has_committed {
                fault = Some("on a read-only connection, send what follows a COMMIT on its own");
            }
            has_committed |= statement.commits;
            if let Some(Command::Fetch(name)) = &statement.command
                && self.portal(key(name.as_bytes()))?.is_some()
            {
                fault = Some("start this portal with Execute, and not with FETCH or MOVE");
            }
        }
        let mut plan = SendPlan::default();
        let query = if query.commands().any(|command| matches!(command, Command::Execute(..))) {
            self.resolve(query, &mut plan)?
        } else {
            Arc::clone(query)
        };
        Ok(SendPlan { question: Some(StatementCheck { query, values: values.into(), is_parse: false, fault }), ..plan })
    }

    /// Joins each EXECUTE with what it runs. One whose statement is uncertain stays opaque.
    fn resolve(&self, query: &Query, plan: &mut SendPlan) -> Result<Arc<Query>, Stop> {
        let (mut text, mut statements) = (query.text.clone(), Vec::new());
        let mut earlier: HashMap<&str, &Statement> = HashMap::new();
        let mut size = text.len();
        for statement in query.each() {
            if let Some(Command::Prepare(name)) = &statement.command {
                earlier.insert(name, statement);
            }
            let Some(Command::Execute(name, span)) = &statement.command else {
                statements.push(statement.clone());
                continue;
            };
            if let Some(prepared) = earlier.get(name.as_str()) {
                size += prepared.span.len();
                statements.push(statement.executing(Some(prepared)));
            } else if let Some((prepared, _)) = self.statement(name.as_bytes())? {
                let is_certain =
                    name.is_ascii() && (!self.mode.is_pooled || prepared.by_sql == Some(self.transactions));
                size += prepared.query.text.len();
                text.extend([b"\n-- The statement that this executes:\n", &prepared.query.text[..]].concat());
                statements.push(match prepared.query.statements.as_deref() {
                    Ok([only]) if is_certain && only.is_preparable => statement.executing(Some(only)),
                    _ => statement.clone(),
                });
            } else {
                plan.absent.push((name.clone(), span.clone()));
                statements.push(statement.executing(None));
            }
            if size > MAX_QUERY {
                return Err(Stop::Broken("a query and the statements that it executes are past the limit of 64 MiB"));
            }
        }
        Ok(self.budget.query(text, Ok(statements), &query.types))
    }

    /// What the name will stand for, if the next message runs. With it, whether it was parsed in this batch.
    fn statement(&self, name: &[u8]) -> Result<Option<(&PreparedStatement, bool)>, Stop> {
        let touches = |change: &StateChange| match change {
            StateChange::Statement(changed, _) => changed == name,
            StateChange::AllStatements => true,
            StateChange::Portal(..) => false,
        };
        let mut is_of_this_batch = true;
        for entry in self.pending.iter().rev() {
            is_of_this_batch &= !entry.ends_batch();
            wait_if(entry.changes_by_sql.iter().any(touches))?;
            if let Some(StateChange::Statement(changed, prepared)) = &entry.change
                && changed == name
            {
                // Within a batch, if that message fails then the next is skipped.
                wait_if(!is_of_this_batch)?;
                return Ok(prepared.as_ref().map(|prepared| (prepared, true)));
            }
        }
        Ok(self.statements.get(name).map(|prepared| (prepared, false)))
    }

    fn portal(&self, name: &[u8]) -> Result<Option<&Arc<Portal>>, Stop> {
        let mut changes = self.pending.iter().filter_map(|entry| match &entry.change {
            Some(StateChange::Portal(changed, portal)) if changed == name => Some(portal),
            _ => None,
        });
        let known = self.portals.get(name);
        // A pending removal matters only if there is something to remove.
        wait_if(changes.any(|portal| portal.is_some() || known.is_some()))?;
        Ok(known)
    }
}
