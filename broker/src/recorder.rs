//! Writes decisions to the log, and keeps what the user should hear of when the session ends.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use ipc::Refusal;
use ledger::{Decided, Event, Log};
use net::{Current, lock};
use policy::{Addition, Decision, RuleId, Verdict};
use profiles::ResourceKind;

use crate::flood::{Flood, FloodVerdict};
use crate::reach::Reach;
use crate::request::Request;

const MAX_NOTICES: usize = 256;

/// It explains a command's failure. The log has the full story.
#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Refused {
        method: Option<String>,
        /// The decision's resource is then a command line.
        is_command: bool,
        decision: Box<Decision>,
        addition: Option<Addition>,
    },
    /// Something that was allowed and did not work.
    Failed(String),
}

impl Notice {
    pub(crate) fn refused(request: &Request, decision: Decision, addition: Option<Addition>) -> Self {
        // A call to a container engine has words too, and is a tool's.
        let is_command =
            request.local().is_some_and(|call| !call.command.is_empty() && call.action.kind != ResourceKind::Tool);
        Self::Refused { method: request.method(), is_command, decision: decision.into(), addition }
    }
}

pub struct Recorder {
    pub log: Arc<Log>,
    reach: Arc<Current<Reach>>,
    flood: Flood,
    /// How many calls have passed only because of audit mode.
    pub audited: AtomicU64,
    notices: Mutex<Vec<Notice>>,
    /// The user must hear of these even if the command succeeds.
    problems: Mutex<Vec<String>>,
}

impl Recorder {
    pub fn new(log: Arc<Log>, reach: Arc<Current<Reach>>) -> Self {
        Self {
            log,
            reach,
            flood: Flood::default(),
            audited: 0.into(),
            notices: Mutex::default(),
            problems: Mutex::default(),
        }
    }

    /// Returns the record's `seq`, if it is an allowed request's.
    pub fn record(&self, request: &Request, mut decision: Decision, proposal: Option<&str>) -> Result<u64, Refusal> {
        let reach = self.reach.get();
        let call = request.network().map(|call| call.under(&reach.hosts));
        let is_allowed = decision.verdict == Verdict::Allow;
        if is_allowed && call.as_ref().and_then(|call| call.http.as_ref()).is_some_and(|http| http.reads_state) {
            decision.rule = RuleId::ReadState;
            decision.why = "Stockade reads a target's state for review.".into();
        }
        self.audited.fetch_add(u64::from(is_allowed && !decision.audit.is_empty()), Ordering::Relaxed);
        let grants = call.as_ref().filter(|_| decision.verdict != Verdict::Deny);
        let record = Decided {
            method: request.method(),
            url: call.as_ref().map(policy::Call::url).filter(|url| *url != decision.action.resource),
            protocol: request.operations().next().map(|operation| operation.protocol.clone()),
            credential: call.as_ref().and_then(|call| call.credential()).filter(|_| is_allowed).map(str::to_owned),
            proposal: proposal.map(str::to_owned),
            grants: grants.map(|call| call.grants_used(&decision.action)).unwrap_or_default(),
            decision,
        };
        self.write(record).map_err(|error| Refusal::Unrecorded { cause: error.to_string() })
    }

    /// Records a denial, and keeps it for the user.
    pub fn deny(&self, request: &Request, decision: Decision) -> Refusal {
        let recorded = self.record(request, decision.clone(), None);
        self.notice_refusal(request, &decision);
        recorded.err().unwrap_or(Refusal::Denied { decision: decision.into(), proposal: None })
    }

    pub fn notice_refusal(&self, request: &Request, decision: &Decision) {
        let reach = self.reach.get();
        let addition = request.network().and_then(|call| Addition::that_lifts(decision, &call.under(&reach.hosts)));
        self.notice(Notice::refused(request, decision.clone(), addition));
    }

    fn write(&self, record: Decided) -> Result<u64, ledger::Error> {
        if record.decision.verdict != Verdict::Allow
            && let FloodVerdict::Omit(count) = self.flood.treat(&record)
        {
            if let Some(count) = count {
                self.append(Event::Omitted(count));
            }
            return Ok(0);
        }
        let Decision { verdict, action, others, rule, .. } = &record.decision;
        tracing::debug!(?verdict, %rule, kind = ?action.kind, "decided");
        let tier = others.iter().map(|other| other.action.tier).fold(action.tier, u8::max);
        let must_sync = record.proposal.is_some() || (*verdict == Verdict::Allow && tier >= 2);
        let written = self.log.append(Event::Decision(record)).and_then(|seq| match must_sync {
            true => self.log.sync().map(|()| seq),
            false => Ok(seq),
        });
        written.inspect_err(|error| self.failed(error))
    }

    /// For a record that no effect waits for.
    pub fn append(&self, event: Event) {
        if let Err(error) = self.log.append(event) {
            self.failed(&error);
        }
    }

    pub fn failed(&self, problem: &dyn std::fmt::Display) {
        self.notice(Notice::Failed(problem.to_string()));
    }

    /// Refusals that the same change would lift count as one.
    pub fn notice(&self, notice: Notice) {
        let repeats = |known: &Notice| match (known, &notice) {
            (Notice::Refused { decision: known, .. }, Notice::Refused { decision, .. }) => {
                known.rule == decision.rule && known.remedy == decision.remedy
            }
            _ => *known == notice,
        };
        let mut notices = lock(&self.notices);
        if notices.len() < MAX_NOTICES && !notices.iter().any(repeats) {
            notices.push(notice);
        }
    }

    pub fn problem(&self, problem: String) {
        lock(&self.problems).push(problem);
    }

    /// Writes the last counts of omitted refusals. Returns the notices and the problems.
    pub fn finish(&self) -> (Vec<Notice>, Vec<String>) {
        for rest in self.flood.rest() {
            self.append(Event::Omitted(rest));
        }
        (std::mem::take(&mut lock(&self.notices)), std::mem::take(&mut lock(&self.problems)))
    }
}
