//! What is fixed when the server starts, and is the same at every replica.

use ledger::SigningKey;

use crate::config::ServerConfig;

pub struct Site {
    pub config: ServerConfig,
    /// With no slash at the end.
    pub url: String,
    pub decision_key: SigningKey,
}
