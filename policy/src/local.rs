//! An action within the session's own machine: a command, or a use of a file.

use profiles::{Environment, ResourceKind, Verb};
use serde::{Deserialize, Serialize};

use crate::{Action, Operation};

#[derive(Clone, Serialize, Deserialize)]
pub struct Local {
    /// Its `resource` is a path or a whole command line.
    pub action: Action,
    /// What the watch found, or nothing: the id of the built-in rule that refuses it or asks about it.
    pub finding: String,
    /// A command's name, then its arguments.
    pub command: Vec<String>,
    /// What to do instead, if it is refused.
    pub remedy: String,
    /// For a call to a tool.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "deed")]
    pub operation: Option<Box<Operation>>,
}

impl Local {
    pub fn new(verb: Verb, kind: ResourceKind, resource: String, tier: u8) -> Self {
        let action = Action {
            verb,
            kind,
            resource,
            environment: Environment::Local,
            branch: None,
            reversible: tier < 2,
            own: false,
            tier,
        };
        Self { action, finding: String::new(), command: Vec::new(), remedy: String::new(), operation: None }
    }

    pub fn of_operation(operation: Operation, environment: Environment) -> Self {
        let (action, remedy) = (Action { environment, ..operation.action.clone() }, operation.remedy.clone());
        Self { action, finding: String::new(), command: Vec::new(), remedy, operation: Some(operation.into()) }
    }

    pub fn found(self, finding: &str, remedy: impl Into<String>) -> Self {
        Self { finding: finding.into(), remedy: remedy.into(), ..self }
    }

    /// No built-in rule but the last permit speaks of such a one, and most commands are such.
    pub fn is_ordinary(&self) -> bool {
        self.finding.is_empty()
            && self.action.tier < 2
            && self.action.kind == ResourceKind::Command
            && self.action.verb != Verb::Deploy
    }
}
