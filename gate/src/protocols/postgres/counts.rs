//! Tells a reviewer how many rows a statement would touch. It asks on a connection of its own, in one read-only
//! transaction that it rolls back. So nothing stays behind in a pool.

use std::time::Duration;

use net::BoxError;
use policy::sql::{Count, SearchPath, Statement};
use serde_json::Value;

use super::login::ServerConnection;
use super::machine::Query;
use super::{PostgresSession, wire};
use crate::permit::Ticket;
use crate::protocols::database::send;

const MAX_COUNTS: usize = 8;
const TIMEOUT: Duration = Duration::from_secs(10);

/// The client's own transaction may hold a lock that the count would wait for.
const LIMITS: &str = "SET LOCAL statement_timeout = '3s'; SET LOCAL lock_timeout = '500ms'";

/// Ends each line with an exact number.
pub const COUNTED: &str = "rows, counted";

/// `values` are those of a Bind.
pub async fn evidence(
    session: &PostgresSession<'_>,
    ticket: &Ticket,
    path: &SearchPath,
    query: &Query,
    values: &[u8],
) -> String {
    let (parameters, length) = wire::parameters(values).unwrap_or_default();
    let values = &values[..length];
    let mut lines = vec![format!("As the user {}", session.login.user)];
    lines.extend(path.statements().into_iter().flatten().map(|sql| format!("After {sql:.1000}")));
    lines.extend(parameters.iter().enumerate().map(|(index, value)| format!("${} = {value:.1000}", index + 1)));
    let counts: Vec<_> = query.each().flat_map(Statement::counts).collect();
    let counted = async {
        let moves = path.statements().filter(|_| !query.each().any(Statement::moves_the_path));
        let moves = moves.ok_or("the gate cannot tell where its names are looked for")?;
        let setup = [&["BEGIN READ ONLY"][..], &moves, &[LIMITS, "SAVEPOINT counting"]].concat().join("\n;");
        let mut server = session.login.clone().open(session.gate, ticket, session.entry, None).await?;
        server.answer(wire::query(&setup)).await??;
        for count in counts.iter().take(MAX_COUNTS) {
            let rows = rows(&mut server, count, query, values).await;
            lines.push(format!(
                "{}: {}",
                count.table,
                rows.unwrap_or_else(|cause| format!("its rows could not be counted: {cause}"))
            ));
        }
        server.answer(wire::query("ROLLBACK")).await??;
        Ok::<_, BoxError>(send(&mut server.stream, wire::message(b'X', &[])).await?)
    };
    let unless_needless = async { if counts.is_empty() { Ok(()) } else { counted.await } };
    let counted = net::timeout(TIMEOUT, unless_needless).await.unwrap_or_else(|_| Err("it took too long".into()));
    lines.extend(counted.err().map(|cause| format!("The rows could not be counted: {cause}")));
    lines.extend((counts.len() > MAX_COUNTS).then(|| format!("{} more are not counted", counts.len() - MAX_COUNTS)));
    lines.join("\n")
}

async fn rows(server: &mut ServerConnection, count: &Count, query: &Query, values: &[u8]) -> Result<String, BoxError> {
    let (types, values) = if count.plan.is_some() { (&query.types[..], values) } else { (&[0; 2][..], &[0; 4][..]) };
    let ask = |sql: &str| {
        let parse = wire::message(b'P', &[b"\0", sql.as_bytes(), b"\0", types]);
        [
            parse,
            wire::message(b'B', &[b"\0\0", values, b"\0\0"]),
            wire::message(b'E', &[&[0; 5]]),
            wire::message(b'S', &[]),
        ]
        .concat()
    };
    // A count leaves out the parameters that only SET uses, and then the server may not take it.
    if let Some(exact) = &count.exact {
        match (answer(server, ask(exact)).await, &count.plan) {
            (Ok(rows), _) => return Ok(format!("{rows} {COUNTED}")),
            (Err(cause), None) => return Err(cause),
            (Err(_), Some(_)) => {}
        }
    }
    let plan: Value = serde_json::from_str(&answer(server, ask(count.plan.as_deref().unwrap_or_default())).await?)?;
    let inputs = plan[0]["Plan"]["Plans"].as_array().into_iter().flatten();
    let rows =
        inputs.filter(|input| input["Parent Relationship"] == "Outer").find_map(|input| input["Plan Rows"].as_f64());
    Ok(format!("about {} rows, by the planner's estimate", rows.ok_or("its plan has no estimate")?))
}

/// The transaction stays usable after an error.
async fn answer(server: &mut ServerConnection, messages: Vec<u8>) -> Result<String, BoxError> {
    let answer = server.answer(messages).await?;
    server.answer(wire::query("ROLLBACK TO counting")).await??;
    Ok(answer?)
}
