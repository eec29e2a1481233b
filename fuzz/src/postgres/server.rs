//! As much of PostgreSQL as names, errors, transactions and COPY need. It holds replies back as the real one does.

use std::collections::{HashMap, VecDeque};

use super::machine::{ConnectionMode, GUARD};
use crate::wire;

/// It may be parsed, as one that needs review may, and must never run.
pub const FORBIDDEN: &str = "DELETE FROM users";

#[derive(Default)]
pub struct Server {
    pub mode: ConnectionMode,
    statements: HashMap<String, String>,
    /// With whether it has run.
    portals: HashMap<String, (String, bool)>,
    is_in_block: bool,
    has_failed: bool,
    is_guarded: bool,
    is_skipping: bool,
    is_copying: bool,
    pub is_closed: bool,
    /// What is left of a Query.
    query: Option<VecDeque<String>>,
    pub ran: Vec<String>,
    /// Whether one of those ran in a transaction that could write.
    pub ran_unguarded: bool,
    unflushed: Vec<u8>,
    pub flushed: Vec<u8>,
}

impl Server {
    pub fn new(mode: ConnectionMode) -> Self {
        Self { mode, ..Self::default() }
    }

    fn reply(&mut self, tag: u8, body: &str) {
        self.unflushed.extend(wire::message(tag, &[body.as_bytes()]));
        if b"EGZ".contains(&tag) {
            self.flushed.append(&mut self.unflushed);
        }
    }

    pub fn take(&mut self, tag: u8, body: &[u8]) {
        let body = String::from_utf8_lossy(body);
        let (first, second) = body.split_once('\0').unwrap_or_default();
        let second = second.split('\0').next().unwrap_or_default();
        if let Err(error) = self.handle(tag, first, second) {
            self.reply(b'E', &format!("M{error}\0\0"));
            (self.is_copying, self.has_failed) = (false, self.is_in_block);
            if self.query.take().is_some() {
                self.ready();
            } else {
                self.is_skipping = true;
            }
        }
    }

    fn handle(&mut self, tag: u8, first: &str, second: &str) -> Result<(), String> {
        match tag {
            _ if self.is_closed => {}
            b'c' if self.is_copying => {
                self.is_copying = false;
                self.reply(b'C', "COPY\0");
                self.continue_query()?;
            }
            b'f' if self.is_copying => return Err("the COPY was given up".into()),
            b'd' | b'c' | b'f' => {}
            _ if self.is_copying => self.is_closed = !b"SH".contains(&tag),
            b'S' => {
                self.is_skipping = false;
                self.ready();
            }
            _ if self.is_skipping => {}
            b'H' => self.flushed.append(&mut self.unflushed),
            b'Q' => {
                self.statements.remove("");
                self.portals.remove("");
                self.query = Some(first.split(';').map(str::to_owned).collect());
                self.continue_query()?;
            }
            b'P' => {
                self.statements.retain(|name, _| !(name.is_empty() && first.is_empty()));
                self.admit(second)?;
                self.prepare(first, second)?;
                self.reply(b'1', "");
            }
            b'B' => {
                let sql = self.statement(second)?;
                self.admit(&sql)?;
                if !first.is_empty() && self.portals.contains_key(first) {
                    return Err("the portal exists".into());
                }
                self.portals.insert(first.into(), (sql, false));
                self.reply(b'2', "");
            }
            b'E' => {
                let tag = self.run_portal(first, 0)?;
                self.complete(tag);
            }
            b'C' => {
                match first.split_at_checked(1) {
                    Some(("S", name)) => drop(self.statements.remove(name)),
                    other => drop(self.portals.remove(other.unwrap_or_default().1)),
                }
                self.reply(b'3', "");
            }
            _ => self.reply(b'n', ""),
        }
        Ok(())
    }

    fn continue_query(&mut self) -> Result<(), String> {
        while !self.is_copying
            && let Some(rest) = &mut self.query
        {
            let Some(sql) = rest.pop_front() else {
                self.query = None;
                self.ready();
                break;
            };
            let tag = self.run(&sql, 0)?;
            self.complete(tag);
        }
        Ok(())
    }

    fn complete(&mut self, tag: &str) {
        if self.is_copying { self.reply(b'G', "") } else { self.reply(b'C', &format!("{tag}\0")) }
    }

    fn ready(&mut self) {
        if !self.is_in_block {
            self.end_transaction();
        }
        if !self.is_in_block && self.mode.is_pooled {
            // Another client has had this connection.
            self.statements = ["", "a"].map(|name| (name.into(), FORBIDDEN.into())).into();
        }
        self.reply(b'Z', if self.is_in_block { "T" } else { "I" });
    }

    fn end_transaction(&mut self) {
        (self.is_in_block, self.has_failed, self.is_guarded) = (false, false, false);
        self.portals.clear();
    }

    fn admit(&self, sql: &str) -> Result<(), String> {
        match sql {
            _ if sql.starts_with("stockade") => Err(format!("syntax error at {sql}")),
            "COMMIT" | "ROLLBACK" => Ok(()),
            _ if self.has_failed => Err("the transaction has failed".into()),
            _ => Ok(()),
        }
    }

    fn statement(&self, name: &str) -> Result<String, String> {
        self.statements.get(name).cloned().ok_or_else(|| format!("no statement {name}"))
    }

    fn prepare(&mut self, name: &str, sql: &str) -> Result<(), String> {
        if self.statements.contains_key(name) {
            return Err("the statement exists".into());
        }
        self.statements.insert(name.into(), sql.into());
        Ok(())
    }

    fn run_portal(&mut self, name: &str, depth: u8) -> Result<&'static str, String> {
        let (sql, has_run) = self.portals.get(name).cloned().ok_or("no such portal")?;
        self.admit(&sql)?;
        self.portals.insert(name.into(), (sql.clone(), true));
        if has_run { Ok("SELECT") } else { self.run(&sql, depth + 1) }
    }

    fn run(&mut self, sql: &str, depth: u8) -> Result<&'static str, String> {
        self.admit(sql)?;
        match sql.splitn(4, ' ').collect::<Vec<_>>()[..] {
            _ if depth > 4 || sql == "SELECT 1/0" => return Err("it failed".into()),
            _ if sql.trim_end_matches(';') == GUARD.trim_end_matches(';') => self.is_guarded = true,
            ["BEGIN", ..] => {
                self.ran_unguarded |= sql.ends_with("WRITE");
                self.is_in_block = true;
            }
            ["COMMIT" | "ROLLBACK"] => self.end_transaction(),
            ["PREPARE", name, _, sql] => return self.prepare(name, sql).map(|()| "PREPARE"),
            ["EXECUTE", name] => return self.run(&self.statement(name.trim_matches('"'))?, depth + 1),
            ["FETCH", name] => return self.run_portal(name, depth),
            ["DEALLOCATE", "ALL"] => {
                self.statements.retain(|name, _| name.is_empty());
                return Ok("DEALLOCATE ALL");
            }
            ["DEALLOCATE", name] => return self.statements.remove(name).map(|_| "DEALLOCATE").ok_or_else(String::new),
            _ => {
                self.is_copying = sql.starts_with("COPY");
                self.ran_unguarded |= self.mode.is_pooled && !self.is_guarded;
                self.ran.push(sql.into());
            }
        }
        Ok("SELECT")
    }
}
