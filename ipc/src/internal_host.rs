//! The host at which a session reads its proposals, and adds words of its own to them.

use ledger::Statement;

pub const INTERNAL_HOST: &str = "stockade.internal";
pub const INTERNAL_USAGE: &str = "GET /proposals/ID gives a proposal's state. POST to it a JSON object with any of \
    `reason`, `evidence`, `tier` and `corrects`, for its reviewer. Only a reviewer decides, outside the session.";
pub const MAX_STATEMENT: usize = 16 << 10;

#[derive(Debug, thiserror::Error)]
pub enum StatementError {
    #[error("a tier is 0, 1, 2 or 3")]
    Tier,
    #[error("the limit for a reason and its evidence is 16 KiB")]
    TooLarge,
}

pub fn check_statement(statement: &Statement) -> Result<(), StatementError> {
    let texts = [&statement.reason, &statement.evidence, &statement.corrects];
    match statement.tier {
        Some(4..) => Err(StatementError::Tier),
        _ if texts.into_iter().flatten().map(String::len).sum::<usize>() > MAX_STATEMENT => {
            Err(StatementError::TooLarge)
        }
        _ => Ok(()),
    }
}
