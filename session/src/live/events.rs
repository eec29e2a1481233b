//! The call `events`. The log itself is the queue, so a slow client loses nothing and costs no memory.

use std::sync::Arc;

use ledger::LogPosition;
use serde_json::{Value, json};

use super::state::{ControlledSession, SlotKind};
use crate::control::{Connection, ControlError, ErrorCode, FromSession};

/// A client that has gone is noticed at the next record, which any further call makes.
pub fn serve(
    session: &Arc<ControlledSession>,
    connection: &Connection,
    from: Option<u64>,
    recorded: LogPosition,
) -> Result<Value, ControlError> {
    let _slot = session.take_slot(SlotKind::Subscriber)?;
    let from = from.unwrap_or(recorded.seq);
    let mut next = if from < recorded.seq { LogPosition::default() } else { recorded };
    let failed = |error| ErrorCode::Failed.because(error);
    while let Some(written) = session.handles.log.await_record(next.seq) {
        // Any line beyond these may be only half written.
        for line in
            session.handles.log_file.lines_from(next.offset).map_err(failed)?.take((written.seq - next.seq) as usize)
        {
            let line = line.map_err(failed)?;
            if next.seq >= from {
                connection.send(&FromSession::Record {
                    record: serde_json::from_slice(&line).map_err(std::io::Error::from)?,
                })?;
            }
            next.seq += 1;
        }
        next = written;
    }
    Ok(json!({}))
}
