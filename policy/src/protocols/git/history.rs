//! Walks from a pushed commit down to those that the server is known to have.
//!
//! Dates only order the walk. A wrong one can make an old commit count as new, and never the reverse.

use std::collections::{BinaryHeap, HashMap, HashSet};

use gix_hash::ObjectId;

use super::objects::{Commit, ObjectFinder};

pub const MAX_COMMITS: usize = 200_000;

/// How far the clocks of committers may disagree, in seconds.
const SKEW: i64 = 24 * 60 * 60;

#[derive(Default)]
pub struct CommitWalk {
    /// Those that the start reaches and no known tip does, newest first.
    pub new: Vec<(ObjectId, Commit)>,
    /// Likewise, but not to be had.
    pub missing: Vec<ObjectId>,
    pub is_cut_short: bool,
    /// It stepped from a new commit onto one of the tips themselves.
    pub meets_a_tip: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Until {
    /// It meets a tip.
    Met,
    /// Nothing but known commits is left, or it has this many new ones.
    Roughly(usize),
    /// The known commits are also too old to reach a new one.
    Surely,
}

struct Frontier {
    /// Known ones first, among those of one second.
    queue: BinaryHeap<(i64, bool, ObjectId)>,
    is_known: HashMap<ObjectId, bool>,
    /// Those in the queue that are not known.
    open: HashSet<ObjectId>,
    missing: HashSet<ObjectId>,
}

impl Frontier {
    fn reach(&mut self, objects: &mut ObjectFinder<'_>, id: ObjectId, is_known: bool) {
        if self.is_known.get(&id).is_some_and(|was_known| *was_known || !is_known) {
            return;
        }
        self.is_known.insert(id, is_known);
        let commit = objects.commit(id);
        self.queue.extend(commit.as_ref().map(|commit| (commit.time, is_known, id)));
        let set = if commit.is_some() { &mut self.open } else { &mut self.missing };
        let _ = if is_known { set.remove(&id) } else { set.insert(id) };
    }
}

pub fn walk(objects: &mut ObjectFinder<'_>, start: ObjectId, tips: &[ObjectId], until: Until) -> CommitWalk {
    let (queue, is_known, open, missing) = Default::default();
    let mut frontier = Frontier { queue, is_known, open, missing };
    let mut walk = CommitWalk::default();
    let mut oldest = i64::MAX;
    let ends: HashSet<_> = tips.iter().collect();
    objects.load(tips.iter().copied().chain([start]));
    for tip in tips {
        frontier.reach(objects, *tip, true);
    }
    frontier.reach(objects, start, false);
    walk.meets_a_tip = ends.contains(&start);
    let most = if let Until::Roughly(most) = until { most } else { MAX_COMMITS };
    while let Some((time, is_known, id)) = frontier.queue.pop() {
        let may_reach_more =
            until == Until::Surely && (time >= oldest.saturating_sub(SKEW) || !frontier.missing.is_empty());
        if (frontier.open.is_empty() && !may_reach_more) || (until == Until::Met && walk.meets_a_tip) {
            break;
        }
        if walk.new.len() >= most || frontier.is_known.len() >= 2 * MAX_COMMITS {
            walk.is_cut_short = !frontier.open.is_empty();
            break;
        }
        let Some(commit) = objects.commit(id).filter(|_| is_known || frontier.open.remove(&id)) else { continue };
        walk.meets_a_tip |= !is_known && commit.parents.iter().any(|parent| ends.contains(parent));
        for parent in &commit.parents {
            frontier.reach(objects, *parent, is_known);
        }
        if !is_known {
            oldest = oldest.min(time);
            walk.new.push((id, commit));
        }
    }
    walk.new.retain(|(id, _)| frontier.is_known.get(id) == Some(&false));
    CommitWalk { missing: frontier.missing.into_iter().collect(), ..walk }
}

/// Whether `new` is proved to reach `old`. No commit between them is an ancestor of `old`, so the walk misses none.
pub fn is_fast_forward(objects: &mut ObjectFinder<'_>, old: ObjectId, new: ObjectId) -> bool {
    loop {
        let CommitWalk { meets_a_tip, missing, .. } = walk(objects, new, &[old], Until::Met);
        if meets_a_tip || missing.is_empty() || !(objects.read_push() || objects.fetch(&missing, &[old], false)) {
            return meets_a_tip;
        }
    }
}
