//! The `[mcp]` table: how much is at stake with each tool of a server.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::error::{KeyCheck, require};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Mcp {
    /// Each tool's tier: 0 reads, 1 can be undone, 2 is hard to undo, 3 destroys. A final `*` matches any ending.
    pub(crate) tools: BTreeMap<String, u8>,
    /// Let the server's own annotations give the tier of a tool that `tools` does not name.
    pub trust_annotations: bool,
    /// On a host, the paths of the server's own endpoints. By default the usual ones, such as `/mcp` and `/sse`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paths: Vec<String>,
    /// What rules should take the server of `stockade mcp` for. By default `local`.
    pub environment: Option<crate::Environment>,
}

impl Mcp {
    /// The name itself counts first, and then the longest pattern.
    pub fn tier(&self, tool: &str) -> Option<u8> {
        let fits = |pattern: &str| pattern.strip_suffix('*').is_some_and(|start| tool.starts_with(start));
        let by_pattern = || self.tools.iter().filter(|(pattern, _)| fits(pattern)).max_by_key(|(text, _)| text.len());
        self.tools.get(tool).or_else(|| Some(by_pattern()?.1)).copied()
    }

    pub(crate) fn check(&self) -> KeyCheck {
        for path in &self.paths {
            require(path.starts_with('/') && !path.contains(['?', '*']), "mcp", McpError::Path { path: path.clone() })?;
        }
        self.tools.iter().try_for_each(|(name, tier)| {
            require(*tier <= 3, "mcp", McpError::Tier { name: name.clone(), tier: *tier })?;
            require(
                !name.strip_suffix('*').unwrap_or(name).contains('*'),
                "mcp",
                McpError::InnerWildcard { name: name.clone() },
            )
        })
    }
}

#[derive(Debug, thiserror::Error)]
enum McpError {
    #[error("`{path}` is not a path\nStart it with a /, and leave out any query or *.")]
    Path { path: String },
    #[error("`{name}` has the tier {tier}\nChoose one from 0 to 3.")]
    Tier { name: String, tier: u8 },
    #[error("`{name}` has a * before its end\nName each tool, or only the start of their names.")]
    InnerWildcard { name: String },
}
