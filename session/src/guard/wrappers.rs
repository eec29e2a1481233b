//! A wrapper, such as a version manager's shim, starts the same command again as the real program.
//! So one approval passes down a chain of different programs, once at each step, and nowhere else.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use broker::Receipt;
use runtime::{CallingProcess, Process};

/// A shell that is refused tries the rest of PATH.
const PATH_SEARCH_TIME: Duration = Duration::from_secs(1);

/// All that an approval is bound to, but the program's file.
#[derive(Clone, PartialEq)]
pub struct Invocation {
    pub words: Vec<String>,
    pub directory: PathBuf,
    pub state_digest: Option<String>,
}

/// The real file that runs, and the script that it is given.
pub type Program = (PathBuf, Option<PathBuf>);

enum LastRuling {
    Approved { receipt: Receipt, chain: Vec<Program> },
    Refused(Instant),
}

/// The last command that was ruled on, by its process.
#[derive(Default)]
pub struct RecentRulings(HashMap<Process, (Invocation, LastRuling)>);

impl RecentRulings {
    pub fn note_approval(
        &mut self,
        caller: &CallingProcess,
        invocation: Invocation,
        receipt: Receipt,
        program: Program,
    ) {
        self.note(caller, invocation, LastRuling::Approved { receipt, chain: vec![program] });
    }

    pub fn note_refusal(&mut self, caller: &CallingProcess, invocation: Invocation) {
        self.note(caller, invocation, LastRuling::Refused(Instant::now()));
    }

    pub fn was_just_refused(&self, caller: &CallingProcess, words: &[String]) -> bool {
        let own = (!self.0.is_empty()).then(|| self.0.get(&caller.lineage().next()?)).flatten();
        matches!(own, Some((known, LastRuling::Refused(at))) if known.words == words && at.elapsed() < PATH_SEARCH_TIME)
    }

    /// Moves the approval of the caller's wrapper on to the caller, and returns its receipt.
    pub fn pass_on(&mut self, caller: &CallingProcess, invocation: &Invocation, program: &Program) -> Option<Receipt> {
        let holds_it = |process: &Process| matches!(self.0.get(process), Some((known, LastRuling::Approved { chain, .. })) if known == invocation && !chain.contains(program));
        let wrapper = (!self.0.is_empty()).then(|| caller.lineage().find(holds_it))??;
        let (invocation, LastRuling::Approved { receipt, mut chain }) = self.0.remove(&wrapper)? else { return None };
        chain.push(program.clone());
        self.note(caller, invocation, LastRuling::Approved { receipt: receipt.clone(), chain });
        Some(receipt)
    }

    fn note(&mut self, caller: &CallingProcess, invocation: Invocation, answer: LastRuling) {
        self.0.extend(caller.lineage().next().map(|process| (process, (invocation, answer))));
    }
}
