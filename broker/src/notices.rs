//! What the user should hear of when the session ends. The log has the full story.

use std::sync::Mutex;

use policy::{Addition, Decision};

use crate::lock;

const MAX_NOTICES: usize = 256;

#[derive(Clone, Debug, PartialEq)]
pub enum Notice {
    Refused {
        method: Option<String>,
        decision: Box<Decision>,
        addition: Option<Addition>,
    },
    /// Something that was allowed and did not work.
    Failed(String),
}

#[derive(Default)]
pub struct Notices(Mutex<Vec<Notice>>);

impl Notices {
    /// Refusals that the same change would lift count as one.
    pub fn add(&self, notice: Notice) {
        let repeats = |known: &Notice| match (known, &notice) {
            (Notice::Refused { decision: known, .. }, Notice::Refused { decision, .. }) => {
                known.rule == decision.rule && known.remedy == decision.remedy
            }
            _ => *known == notice,
        };
        let mut notices = lock(&self.0);
        if notices.len() < MAX_NOTICES && !notices.iter().any(repeats) {
            notices.push(notice);
        }
    }

    pub fn take(&self) -> Vec<Notice> {
        std::mem::take(&mut lock(&self.0))
    }
}
