//! The gate's PostgreSQL state machine, between a scripted client and a model of the server.
//!
//! The first byte chooses the mode. Each pair after it is a client's message, or lets some replies through. With
//! `RAW` in the mode, the rest is what the client sends, a 0xff, and what the server sends.

#[allow(dead_code, unused_imports)]
#[path = "../../gate/src/protocols/postgres/machine/mod.rs"]
mod machine;
mod server;

use std::io;

use bytes::BytesMut;
use policy::sql::{Database, Tables};
use profiles::Verb;

use self::machine::{ConnectionMode, Machine, StatementCheck};
use self::server::{FORBIDDEN, Server};
use crate::wire;

const READ_ONLY: u8 = 1;
const POOLED: u8 = 2;
const RAW: u8 = 4;

const NAMES: [&str; 4] = ["", "a", "b", "p"];
const SQL: [&str; 16] = [
    "SELECT 1",
    "SELECT 1/0",
    FORBIDDEN,
    "DELETE FROM scratch",
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "PREPARE a AS SELECT 1",
    "PREPARE b AS DELETE FROM scratch",
    "EXECUTE a",
    "EXECUTE b",
    "DEALLOCATE a",
    "DEALLOCATE ALL",
    "FETCH p",
    "COPY scratch FROM STDIN",
    "BEGIN READ WRITE",
];

struct Gate {
    machine: Machine<()>,
    server: Server,
    from_server: BytesMut,
    to_client: Vec<u8>,
    grants: usize,
    has_refused: bool,
}

impl Gate {
    /// Returns how many bytes of replies came.
    fn deliver(&mut self, most: usize) -> usize {
        for (tag, body) in messages(&std::mem::take(&mut self.machine.to_server)) {
            self.server.take(tag, &body);
        }
        let length = most.min(self.server.flushed.len());
        self.from_server.extend(self.server.flushed.drain(..length));
        let received = self.machine.receive(&mut self.from_server, &mut self.to_client);
        assert!(received.is_ok(), "a sound reply was not expected: {received:?}");
        length
    }

    fn take(&mut self, tag: u8, body: &[u8]) -> io::Result<()> {
        let request = self.machine.decode(tag, body)?;
        let plan = loop {
            match self.machine.plan(&request)? {
                Some(plan) => break plan,
                None => assert!(self.deliver(7) > 0, "the gate waits for a reply that will never come"),
            }
        };
        let verdict = match &plan.question {
            Some(question) if is_refused(question, self.server.mode) => Err(wire::error("ERROR", "refused")),
            question => Ok(question.as_ref().map(drop)),
        };
        self.has_refused |= verdict.is_err();
        self.grants += usize::from(verdict == Ok(Some(())));
        // Replies come in while a verdict is awaited.
        if plan.question.is_some() {
            self.deliver(body.len() % 3 * 16);
        }
        self.machine.send(&request, plan, verdict);
        Ok(())
    }
}

fn is_refused(question: &StatementCheck, mode: ConnectionMode) -> bool {
    let Ok(statements) = &question.query.statements else { return true };
    let operations = Database(String::new()).operations(statements, &mut Tables::default());
    let is_denied = operations.iter().map(|operation| &operation.action).any(|action| {
        action.resource == "/users" || action.verb == Verb::Execute || (mode.is_read_only && action.verb != Verb::Read)
    });
    question.fault.is_some() || (is_denied && !question.is_parse)
}

fn messages(bytes: &[u8]) -> Vec<(u8, Vec<u8>)> {
    let mut buffer = BytesMut::from(bytes);
    let next = || {
        let (tag, length) = wire::header(&buffer, 1 << 20).ok()??;
        Some((tag, wire::take(&mut buffer, length)?.into()))
    };
    std::iter::from_fn(next).collect()
}

/// `None` stands for the arrival of replies.
fn message(kind: u8, choice: u8) -> Option<(u8, Vec<u8>)> {
    let (low, high) = (usize::from(choice % 16), usize::from(choice / 16));
    let (tag, body) = match kind % 13 {
        0 => (b'Q', format!("{}\0", SQL[low])),
        1 => (b'Q', format!("{};{}\0", SQL[low], SQL[high])),
        2 => (b'P', format!("{}\0{}\0\0\0", NAMES[high % 4], SQL[low])),
        3 => (b'B', format!("{}\0{}\0\0\0\0\0\0\0", NAMES[high % 4], NAMES[low % 4])),
        4 => (b'E', format!("{}\0\0\0\0\0", NAMES[low % 4])),
        5 => (b'C', format!("{}{}\0", ["S", "P"][high % 2], NAMES[low % 4])),
        6 => (b'D', format!("S{}\0", NAMES[low % 4])),
        7 | 8 => (b'S', String::new()),
        9 => (b'H', String::new()),
        10 => (b"dccf"[low % 4], String::new()),
        _ => return None,
    };
    Some((tag, body.into()))
}

pub fn converse(bytes: &[u8]) -> bool {
    let Some((flags, script)) = bytes.split_first() else { return false };
    let mode = ConnectionMode { is_read_only: flags & READ_ONLY != 0, is_pooled: flags & POOLED != 0 };
    let machine = Machine::new(mode, Tables::default());
    if flags & RAW != 0 {
        return survive(machine, script).is_ok();
    }
    let (server, mut direct) = (Server::new(mode), Server::new(ConnectionMode::default()));
    let mut gate =
        Gate { machine, server, from_server: BytesMut::new(), to_client: Vec::new(), grants: 0, has_refused: false };
    let ending = [[10, 3], [7, 0]];
    let mut is_closed = false;
    for [kind, choice] in script.as_chunks().0.iter().chain(&ending) {
        let Some((tag, body)) = message(*kind, *choice) else {
            gate.deliver(usize::from(*choice));
            continue;
        };
        direct.take(tag, &body);
        is_closed = is_closed || gate.take(tag, &body).is_err();
    }
    gate.deliver(usize::MAX);

    assert!(!gate.server.ran.iter().any(|sql| sql == FORBIDDEN), "a refused statement ran");
    assert!(!(mode.is_read_only && gate.server.ran_unguarded), "a statement ran where it could have written");
    assert!(!gate.server.is_closed, "the gate broke the protocol");
    assert!(!String::from_utf8_lossy(&gate.to_client).contains("stockade_"), "the client saw a name of the gate's");
    let outcomes: usize = gate.machine.finished.iter().map(|batch| batch.grants.len()).sum();
    assert!(is_closed || outcomes == gate.grants, "a grant has no outcome");
    if !gate.has_refused && !mode.is_pooled {
        // Of two reasons to fail, the server may find the other first.
        let replies = |bytes| -> Vec<_> {
            messages(bytes).into_iter().map(|(tag, body)| (char::from(tag), (tag != b'E').then_some(body))).collect()
        };
        assert_eq!((is_closed, &gate.server.ran), (direct.is_closed, &direct.ran));
        assert!(is_closed || replies(&gate.to_client) == replies(&direct.flushed), "the client could tell");
    }
    !is_closed
}

/// Any bytes from either side may end the connection, and must do no worse.
fn survive(mut machine: Machine<()>, bytes: &[u8]) -> io::Result<()> {
    let (client, server) = bytes.split_at(bytes.iter().position(|byte| *byte == 0xff).unwrap_or(bytes.len()));
    let (mut replies, mut input) = (server.iter().skip(1), BytesMut::new());
    for (tag, body) in messages(client) {
        let request = machine.decode(tag, &body)?;
        let plan = loop {
            if let Some(plan) = machine.plan(&request)? {
                break plan;
            }
            input.extend([*replies.next().ok_or(io::ErrorKind::UnexpectedEof)?]);
            machine.receive(&mut input, &mut Vec::new())?;
        };
        machine.send(&request, plan, Ok(None));
    }
    let whole: usize = messages(&machine.to_server).iter().map(|(_, body)| 5 + body.len()).sum();
    assert_eq!(whole, machine.to_server.len(), "the gate sent part of a message");
    input.extend(replies);
    machine.receive(&mut input, &mut Vec::new())
}

pub fn seeds() -> Vec<Vec<u8>> {
    let scripts: [&[u8]; 6] = [
        // A Parse fails, so the name still stands for the forbidden statement.
        &[2, 0x12, 7, 0, 2, 0x10, 7, 0, 3, 0x01, 4, 0, 7, 0, 0, 9],
        // The statement of a waiting EXECUTE is replaced.
        &[0, 4, 2, 0x10, 2, 0x09, 3, 0x30, 5, 0x01, 2, 0x12, 7, 0, 0, 13, 4, 3],
        &[2, 0x0e, 3, 0, 4, 0, 7, 0, 10, 0, 10, 1, 7, 0, 11, 200, 1, 0xee, 10, 1, 10, 3],
        &[0, 15, 2, 0x13, 3, 0x01, 4, 0, 7, 0, 0, 11, 0, 5],
        &[1, 0x97, 2, 0x01, 3, 0, 4, 0, 0, 0, 7, 0, 0, 10],
        &[2, 0, 6, 0, 7, 0, 3, 0, 4, 0, 2, 0x26, 3, 0x02, 4, 0, 3, 0, 4, 0, 9, 0, 12, 40],
    ];
    let raw = [
        &[RAW | READ_ONLY | POOLED][..],
        &wire::message(b'Q', &[b"BEGIN READ WRITE; EXECUTE a\0"]),
        &wire::message(b'F', &[&954u32.to_be_bytes(), &[0; 6]]),
        &[0xff],
        &wire::message(b'E', &[b"Mno stockade_held_absent\0P60\0\0"]),
        &wire::message(b'Z', &[b"I"]),
    ];
    let in_each_mode = scripts.iter().flat_map(|script| (0..4).map(|mode| [&[mode][..], script].concat()));
    in_each_mode.chain([raw.concat()]).collect()
}

#[test]
fn the_invariants_hold_for_seeded_mutations_of_the_seeds() {
    let (mut random, seeds) = (fastrand::Rng::with_seed(1), seeds());
    for _ in 0..20_000 {
        let mut bytes = seeds[random.usize(..seeds.len())].clone();
        for _ in 0..random.usize(1..8) {
            let at = random.usize(1..bytes.len());
            if random.bool() {
                bytes[at] = random.u8(..);
            } else {
                bytes.splice(at | 1..at | 1, [random.u8(..), random.u8(..)]);
            }
        }
        assert!(std::panic::catch_unwind(|| converse(&bytes)).is_ok(), "{bytes:02x?}");
    }
}
