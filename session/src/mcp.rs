//! Stands between an MCP client and a server's standard streams. Each message is one line, and is judged.

use std::collections::HashMap;
use std::convert::Infallible;
use std::fs::File;
use std::io::{self, BufRead, BufReader, PipeReader, PipeWriter, Read, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use broker::{Door, Inquiry};
use ledger::Form;
use nix::unistd::{dup2_stdin, dup2_stdout};
use policy::mcp::{self, MAX_MESSAGE, Message, OWN_ID, Server};
use policy::{LocalCall, Operation};
use profiles::{Environment, Mcp};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::guard::lock;
use crate::output::framed;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_CALLS: usize = 256;

/// The client's own streams, and the far ends of those that the server gets in their place.
pub struct Pipes {
    client: (File, File),
    server: (PipeReader, PipeWriter),
}

pub struct Relay(JoinHandle<()>);

struct McpProxy {
    door: Door,
    name: String,
    settings: Mcp,
    client: Mutex<File>,
    /// It closes when the last call that the client made has been passed on.
    server: Mutex<Option<PipeWriter>>,
    lists_asked: AtomicU64,
    /// Who wants to see each reply, by its id: to the gate's own requests, and to approved calls.
    listeners: Mutex<HashMap<String, Listener>>,
    /// Whether the client still wants each call that is being judged, by its id.
    calls: Mutex<HashMap<String, Arc<AtomicBool>>>,
}

type Listener = Box<dyn FnOnce(&Value) + Send>;

/// As much of a faulty message as its client needs to find the answer.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Envelope {
    id: Value,
    method: String,
}

impl Envelope {
    /// If `start` is no whole line, the rest of that is read from `client` and not kept.
    fn of(start: &[u8], client: &mut impl BufRead) -> Self {
        if start.ends_with(b"\n") {
            return serde_json::from_slice(start).unwrap_or_default();
        }
        let found = Self::deserialize(&mut serde_json::Deserializer::from_reader(start.chain(&mut *client)));
        let _ = client.skip_until(b'\n');
        found.unwrap_or_default()
    }

    fn refusal(self, text: &str) -> Value {
        Message(json!({"id": self.id, "method": self.method, "params": {"name": ""}})).refusal(text)
    }
}

impl Pipes {
    /// A session that starts after this inherits the pipes, and never the client's streams.
    pub fn interpose() -> io::Result<Self> {
        let client =
            (io::stdin().as_fd().try_clone_to_owned()?.into(), io::stdout().as_fd().try_clone_to_owned()?.into());
        let ((input, to_server), (from_server, output)) = (io::pipe()?, io::pipe()?);
        dup2_stdin(input).and_then(|()| dup2_stdout(output))?;
        Ok(Self { client, server: (from_server, to_server) })
    }

    pub fn relay(self, door: Door, name: String, settings: Mcp) -> io::Result<Relay> {
        let Self { client: (from_client, client), server: (from_server, server) } = self;
        let (client, server, lists_asked, listeners, calls) =
            (client.into(), Some(server).into(), 0.into(), Mutex::default(), Mutex::default());
        let between = Arc::new(McpProxy { door, name, settings, client, server, lists_asked, listeners, calls });
        let own = Arc::clone(&between);
        thread::Builder::new().spawn(move || own.read_client(from_client))?;
        thread::Builder::new().spawn(move || between.read_server(from_server)).map(Relay)
    }
}

impl Relay {
    /// Passes on the server's last words.
    pub fn finish(self) -> io::Result<()> {
        dup2_stdout(File::options().write(true).open("/dev/null")?)?;
        self.0.join().map_err(|_| io::Error::other("the relay crashed"))
    }
}

impl McpProxy {
    fn read_client(&self, client: File) {
        let (mut client, mut line) = (BufReader::new(client), Vec::new());
        thread::scope(|scope| {
            while client.by_ref().take(MAX_MESSAGE as u64).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
                let line = std::mem::take(&mut line);
                let message = match line.len() < MAX_MESSAGE {
                    true if line.trim_ascii().is_empty() => continue,
                    true => Message::parse(&line).map_err(|error| error.to_string()),
                    false => Err("it is past the limit of 16 MiB".into()),
                };
                match message.and_then(|message| self.admit(message)) {
                    Ok((message, None)) => self.judge(&message, line, &AtomicBool::new(true)),
                    // A call may wait for a person, and the others should not wait with it.
                    Ok((message, Some(is_wanted))) => drop(scope.spawn(move || {
                        self.judge(&message, line, &is_wanted);
                        lock(&self.calls).remove(&message.0["id"].to_string());
                    })),
                    Err(cause) => {
                        let refusal = framed(&self.door.turn_away(&self.local(self.server().unread(&cause))));
                        self.tell_client(&Envelope::of(&line, &mut client).refusal(&refusal));
                    }
                }
            }
        });
        lock(&self.server).take();
    }

    /// With a flag for a call to a tool.
    fn admit(&self, message: Message) -> Result<(Message, Option<Arc<AtomicBool>>), String> {
        let (mut calls, id) = (lock(&self.calls), &message.0["id"]);
        if message.method() == "notifications/cancelled" {
            calls
                .get(&message.0["params"]["requestId"].to_string())
                .iter()
                .for_each(|call| call.store(false, Ordering::Relaxed));
        }
        if message.tool().is_none() {
            return Ok((message, None));
        }
        if calls.len() >= MAX_CALLS || calls.contains_key(&id.to_string()) {
            return Err(format!("its id is in use, or {MAX_CALLS} calls are waiting already"));
        }
        let is_wanted = Arc::clone(calls.entry(id.to_string()).or_insert(AtomicBool::new(true).into()));
        Ok((message, Some(is_wanted)))
    }

    fn server(&self) -> Server<'_> {
        Server { name: &self.name, settings: &self.settings }
    }

    fn local(&self, operation: Operation) -> LocalCall {
        LocalCall::of_operation(operation, self.settings.environment.unwrap_or(Environment::Local))
    }

    fn judge(&self, message: &Message, line: Vec<u8>, is_wanted: &AtomicBool) {
        let is_wanted = || is_wanted.load(Ordering::Relaxed);
        let derive = || match message.tool() {
            Some(_) => {
                let tools = self.list_tools(message).unwrap_or_default();
                match self.door.register_tools(&self.name, &tools) {
                    Ok(registered) => self.server().call(message, &tools, &registered),
                    Err(cause) => self.server().unread(&cause),
                }
            }
            None => self.server().other(message),
        };
        let (operation, state_digest) = (derive(), |operation: &Operation| {
            Some(ledger::digest(format!("{} {}", operation.finding_id(), operation.state).as_bytes()))
        });
        let inquiry = Inquiry {
            local: self.local(operation.clone()),
            form: Form::Tool,
            effect: format!("the server gets one call to {}", operation.name),
            call: format!("{} {}", self.name, message.summary()).into(),
            evidence: operation.evidence.clone(),
            state_digest: state_digest(&operation),
            body: line,
        };
        let authorized =
            self.door.authorize_tool(inquiry, (&operation, message), is_wanted, || state_digest(&derive()));
        match authorized.and_then(|approved| self.door.learn_from(&operation).map(|()| approved)) {
            Ok(None) if is_wanted() => self.tell_server(message.0.to_string().into()),
            Ok(Some(approved)) if is_wanted() => {
                let (door, sent) = (self.door.clone(), Message(message.0.clone()));
                let listener = move |reply: &Value| door.note_tool_reply(&approved.approval, &sent, reply);
                lock(&self.listeners).insert(message.0["id"].to_string(), Box::new(listener));
                self.tell_server(approved.line);
            }
            Err(refusal) if is_wanted() && !message.0["id"].is_null() => {
                self.tell_client(&message.refusal(&framed(&refusal)))
            }
            _ => {}
        }
    }

    fn list_tools(&self, call: &Message) -> Option<Vec<Value>> {
        let Ok(tools) = mcp::list_tools(|cursor| {
            let (id, (sender, reply)) =
                (format!("{OWN_ID}{}", self.lists_asked.fetch_add(1, Ordering::Relaxed)), mpsc::channel());
            let key = Value::from(id.as_str()).to_string();
            lock(&self.listeners).insert(key.clone(), Box::new(move |reply: &Value| drop(sender.send(reply.clone()))));
            self.tell_server(call.listing(&id, cursor).to_string().into());
            let reply = reply.recv_timeout(TIMEOUT).unwrap_or_default();
            lock(&self.listeners).remove(&key);
            Ok::<_, Infallible>(reply)
        });
        tools
    }

    /// A line of any length passes, but only one within the limit can be a reply to Stockade.
    fn read_server(&self, server: PipeReader) {
        let (mut server, mut line) = (BufReader::new(server), Vec::new());
        let mut next = |line: &mut Vec<u8>| {
            line.clear();
            server.by_ref().take(MAX_MESSAGE as u64).read_until(b'\n', line).is_ok_and(|length| length > 0)
        };
        while next(&mut line) {
            let reply: Value = serde_json::from_slice(&line).unwrap_or_default();
            // The server's own requests have ids too.
            if reply.get("method").is_none() {
                let listener = lock(&self.listeners).remove(&reply["id"].to_string());
                if let Some(listener) = listener {
                    listener(&reply);
                }
            }
            if reply["id"].as_str().is_some_and(|id| id.starts_with(OWN_ID)) {
                continue;
            }
            let mut client = lock(&self.client);
            while client.write_all(&line).is_ok() && !line.ends_with(b"\n") && next(&mut line) {}
        }
    }

    /// If it has ended, the session ends too.
    fn tell_server(&self, mut line: Vec<u8>) {
        line.push(b'\n');
        let _ = lock(&self.server).as_mut().map(|server| server.write_all(&line));
    }

    fn tell_client(&self, message: &Value) {
        let _ = lock(&self.client).write_all(format!("{message}\n").as_bytes());
    }
}
