//! The profiles that a company supplies: the machine's managed one, and those of the team's server.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Starts the name of a profile that the team's server offers.
pub const TEAM_PREFIX: &str = "team:";

/// As messages name it.
pub(crate) const SERVERS_MANAGED: &str = "the team's managed profile";

#[derive(Clone, Default)]
pub struct CompanyProfiles {
    /// It is merged first, and always has a ceiling.
    pub managed_file: Option<PathBuf>,
    /// `None` until the server is known.
    pub from_server: Option<ServerProfiles>,
}

/// Each is the text of a profile.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerProfiles {
    /// It is merged next, and has a ceiling too.
    pub managed: Option<String>,
    pub named: BTreeMap<String, String>,
}
