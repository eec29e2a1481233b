//! An action within the session's own machine: a command, or a use of a file.

use profiles::{Environment, ResourceKind, Verb};
use serde::{Deserialize, Serialize};

use crate::{Action, Operation, WatchFinding};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LocalCall {
    /// Its `resource` is a path or a whole command line.
    pub action: Action,
    #[serde(with = "crate::finding::id_or_empty")]
    pub finding: Option<WatchFinding>,
    /// A command's name, then its arguments.
    pub command: Vec<String>,
    /// What to do instead, if it is refused.
    pub remedy: String,
    /// For a call to a tool.
    #[serde(default, skip_serializing_if = "Option::is_none", rename = "deed")]
    pub operation: Option<Box<Operation>>,
}

impl LocalCall {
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
        Self { action, finding: None, command: Vec::new(), remedy: String::new(), operation: None }
    }

    pub fn of_operation(operation: Operation, environment: Environment) -> Self {
        let action = Action { environment, ..operation.action.clone() };
        let remedy = operation.remedy.clone();
        Self { action, finding: None, command: Vec::new(), remedy, operation: Some(operation.into()) }
    }

    pub fn found(self, finding: WatchFinding, remedy: impl Into<String>) -> Self {
        Self { finding: Some(finding), remedy: remedy.into(), ..self }
    }
}
