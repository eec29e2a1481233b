//! GitHub's stacked pull requests. To merge one lands it, and each open one below it, on the base of the stack.

use serde_json::Value;

use super::Deeds;
use super::github::NOTHING;
use super::project::{Content, Project, Pull};
use crate::Operation;
use crate::protocols::git::refs::Change::{Advance, Rewrite};

pub struct Stack {
    /// Empty if the forge did not tell.
    base: String,
    number: Option<u64>,
}

impl Stack {
    /// `stack` is that field of a pull request, from REST or from GraphQL.
    pub fn of(stack: &Value) -> Option<Self> {
        let base = stack["base"]["ref"].as_str().or(stack["baseRefName"].as_str()).unwrap_or_default();
        (!stack.is_null()).then(|| Self { base: base.into(), number: stack["number"].as_u64() })
    }

    pub fn unknown() -> Self {
        Self { base: String::new(), number: None }
    }

    /// An approval is of the commits that the layers have now.
    pub fn merge(&self, project: &Project<'_>, pull: &Pull) -> Deeds {
        if self.base.is_empty() {
            return project.unnamed("the base of the pull request's stack");
        }
        let mut operations = project.land(&self.base, &pull.commit)?;
        if operations.iter().any(Operation::is_barred) {
            return Ok(operations);
        }
        let found = self.number.map(|number| project.read(&format!("/stacks/{number}"))).transpose()?;
        let layers = found.as_ref().and_then(|found| found["pull_requests"].as_array()).map_or(&[][..], Vec::as_slice);
        let heads = layers.iter().filter(|layer| layer["state"] != "closed").map(|layer| &layer["head"]);
        let heads: Option<Vec<_>> = heads.map(|head| head["ref"].as_str().zip(head["sha"].as_str())).collect();
        let heads = heads.unwrap_or_default();
        let Some(own) = heads.iter().position(|(name, _)| *name == pull.head) else {
            return project.branch(Some(&self.base), Advance, Content::Unseen);
        };
        for (_, commit) in &heads[..own] {
            operations.extend(project.land(&self.base, commit)?);
        }
        // GitHub then rebases the layers that are left.
        for (name, _) in &heads[own + 1..] {
            operations.extend(project.branch(Some(name), Rewrite, NOTHING)?);
        }
        Ok(operations)
    }
}
