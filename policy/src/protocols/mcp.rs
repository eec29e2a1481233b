//! MCP: a call to a tool, at the tier that the tool was registered with. The same over stdio and over HTTP.
//!
//! The gate lists the server's tools itself before each call, so no list that a client has kept counts.

use std::collections::HashSet;

use profiles::{Mcp, Protocol, ResourceKind, Verb};
use serde_json::{Value, json};

use super::{Derived, Lookup, Memory, Need, Subject, lists, malformed};
use crate::{Deed, Lesson, strict_json};

pub const LARGEST_MESSAGE: usize = 16 << 20;
pub const MOST_PAGES: usize = 32;
const MOST_TOOLS: usize = 4096;

/// Beside notifications, these change nothing.
const HARMLESS: &str =
    "initialize ping server/discover tools/list prompts/list prompts/get resources/list resources/read
    resources/templates/list resources/subscribe resources/unsubscribe subscriptions/listen completion/complete
    logging/setLevel tasks/get tasks/list tasks/result tasks/cancel";

/// One that a client sends.
pub struct Message(pub Value);

pub struct Server<'a> {
    /// A command line or a URL.
    pub name: &'a str,
    pub settings: &'a Mcp,
    pub memory: &'a dyn Memory,
}

impl Message {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        let message = Self(strict_json::parse(bytes)?);
        if !message.0.is_object() {
            return Err("send one JSON-RPC message at a time, as an object".into());
        }
        for (holder, key) in [("", "method"), ("", "params"), ("", "id"), ("/params", "name"), ("/params", "arguments")]
        {
            strict_json::field(message.0.pointer(holder).unwrap_or(&Value::Null), key)?;
        }
        match &message.0["method"] {
            Value::String(method) if method == "tools/call" && message.tool().is_none() => {
                Err("it names no tool".into())
            }
            Value::String(_) | Value::Null => Ok(message),
            _ => Err("its method is not a text".into()),
        }
    }

    /// Empty for a reply to the server's own request.
    pub fn method(&self) -> &str {
        self.0["method"].as_str().unwrap_or_default()
    }

    pub fn tool(&self) -> Option<&str> {
        self.0["params"]["name"].as_str().filter(|_| self.method() == "tools/call")
    }

    /// The gate's own request for a page of tools, in this message's version of the protocol.
    pub fn listing(&self, id: &str, cursor: &Value) -> Value {
        let meta = self.0["params"]["_meta"]
            .as_object()
            .into_iter()
            .flatten()
            .filter(|(key, _)| key.starts_with("io.modelcontextprotocol/"));
        let meta: serde_json::Map<_, _> = meta.map(|(key, value)| (key.clone(), value.clone())).collect();
        let params = [("cursor", cursor.clone()), ("_meta", json!(Some(meta).filter(|meta| !meta.is_empty())))];
        let params: Value = params.into_iter().filter(|(_, value)| !value.is_null()).collect();
        json!({"jsonrpc": "2.0", "id": id, "method": "tools/list", "params": params})
    }

    /// A model reads a tool's error, and never sees one of the protocol.
    pub fn refusal(&self, text: &str) -> Value {
        if self.tool().is_none() {
            return error(&self.0["id"], text);
        }
        let mut result = json!({"content": [{"type": "text", "text": text}], "isError": true});
        if self.0["params"]["_meta"].get("io.modelcontextprotocol/protocolVersion").is_some() {
            result["resultType"] = "complete".into();
        }
        json!({"jsonrpc": "2.0", "id": self.0["id"], "result": result})
    }

    /// Equal for identical retries, which have other ids.
    pub fn summary(&self) -> String {
        let mut params = self.0["params"].clone();
        params.as_object_mut().into_iter().for_each(|params| drop(params.remove("_meta")));
        let mut summary = json!([self.method(), params]);
        summary.sort_all_objects();
        summary.to_string()
    }
}

pub fn error(id: &Value, text: &str) -> Value {
    json!({"jsonrpc": "2.0", "id": id, "error": {"code": -32600, "message": text}})
}

/// All of a server's tools, or `None` if it did not list them. `page` gives the reply for a cursor.
pub fn list_tools<E>(mut page: impl FnMut(&Value) -> Result<Value, E>) -> Result<Option<Vec<Value>>, E> {
    let (mut tools, mut cursor) = (Vec::new(), Value::Null);
    for _ in 0..MOST_PAGES {
        let mut result = page(&cursor)?.get_mut("result").map(Value::take).unwrap_or_default();
        let Some(listed) = result.get_mut("tools").and_then(Value::as_array_mut) else { break };
        tools.append(listed);
        cursor = result["nextCursor"].clone();
        if cursor.is_null() || cursor == "" {
            let names: HashSet<_> = tools.iter().filter_map(|tool| tool["name"].as_str()).collect();
            return Ok((names.len() == tools.len() && tools.len() <= MOST_TOOLS).then_some(tools));
        }
    }
    Ok(None)
}

impl Server<'_> {
    fn deed(&self, operation: &str, verb: Verb) -> Deed {
        Deed::new("mcp", operation, verb, ResourceKind::Tool, format!("{:.300}#{operation:.150}", self.name))
    }

    pub fn unread(&self, cause: &str) -> Deed {
        self.deed("unread", Verb::Execute).found("malformed-request", format!("Mend the message: {cause}."))
    }

    /// For a message that calls no tool.
    pub fn other(&self, message: &Message) -> Deed {
        match message.method() {
            "" => self.deed("reply", Verb::Read),
            method if method.starts_with("notifications/") || (lists(HARMLESS, method) && !method.contains(' ')) => {
                self.deed(method, Verb::Read)
            }
            method => {
                Deed { evidence: format!("{:#}", message.0["params"]), ..self.deed(method, Verb::Execute).unknown() }
            }
        }
    }

    pub fn call(&self, message: &Message, tools: Option<&[Value]>) -> Result<Deed, String> {
        let (name, arguments) = (message.tool().unwrap_or_default(), &message.0["params"]["arguments"]);
        let registered = self.memory.register(self.name, tools.unwrap_or_default())?;
        let definition = tools.into_iter().flatten().find(|tool| tool["name"] == name);
        let tier =
            self.settings.tier(name).or(definition.filter(|_| self.settings.trust_annotations).map(annotated_tier));
        let verb = match tier {
            Some(0) => Verb::Read,
            Some(3) => Verb::Delete,
            _ => Verb::Execute,
        };
        let mut deed = self.deed(name, verb).at_tier(tier.unwrap_or(2));
        deed.action.reversible = tier.is_some_and(|tier| tier < 2);
        (deed.arguments, deed.evidence) =
            (Some(arguments.clone()).filter(|given| !given.is_null()), format!("{name} with {arguments:#}\n"));
        deed.state = definition.map(Value::to_string).unwrap_or_default();
        let advice = format!("The user can give it a tier, in `tools` of the profile's `mcp` table: {name:.200} = 1");
        Ok(match (definition, registered.get(name), tier) {
            (Some(now), Some(before), _) if now != before => {
                let diff = similar::TextDiff::from_lines(format!("{before:#}\n"), format!("{now:#}\n"))
                    .unified_diff()
                    .to_string();
                deed.evidence += &format!("Its definition has changed:\n{diff}");
                deed.lesson = Some(Lesson::Defines { server: self.name.into(), definition: now.clone() });
                deed.found("changed-tool", "")
            }
            (None, ..) => {
                deed.evidence += "The server does not list this tool.\n";
                deed.found("unknown-tool", "")
            }
            (Some(definition), _, None) => {
                deed.evidence += &format!("The server says of it, unverified: {}\n", definition["description"]);
                deed.found("unknown-tool", advice)
            }
            (.., Some(2..)) => deed.found("risky-tool", ""),
            _ => deed,
        })
    }
}

/// A hint that is left out has the specification's default, which is the grave one.
fn annotated_tier(tool: &Value) -> u8 {
    let hints = &tool["annotations"];
    match (hints["readOnlyHint"] == true, hints["destructiveHint"] == false, hints["openWorldHint"] == false) {
        (true, ..) => 0,
        (_, true, true) => 1,
        (_, true, false) => 2,
        _ => 3,
    }
}

pub(super) fn derive(subject: &Subject<'_>) -> Derived {
    let Some((_, host)) = subject.call.grant.filter(|(_, host)| host.protocol == Some(Protocol::Mcp)) else {
        return Ok(None);
    };
    let name = subject.url();
    let server = Server { name: &name, settings: &host.mcp, memory: subject.memory };
    let message = match subject.http.method.as_str() {
        _ if subject.is_read() => return Ok(Some(Vec::new())),
        "DELETE" if !subject.header("mcp-session-id")?.is_empty() => {
            return Ok(Some(vec![server.deed("end of session", Verb::Read)]));
        }
        "POST" => Message::parse(subject.body()?).map_err(malformed)?,
        method => return Ok(Some(vec![server.deed(method, Verb::Write).unknown()])),
    };
    let agrees = |header, value: &str| {
        subject.header(header).map(|said| said.is_empty() || said == value || said.starts_with("=?base64?"))
    };
    if !agrees("mcp-method", message.method())? || !message.tool().map_or(Ok(true), |tool| agrees("mcp-name", tool))? {
        return Err(malformed("its Mcp-Method or Mcp-Name header differs from its body"));
    }
    if message.tool().is_none() {
        return Ok(Some(vec![server.other(&message)]));
    }
    let path = subject.http.path.canonical(crate::request_path::Reading::Strict);
    let target = subject.http.query.iter().fold(path, |path, query| format!("{path}?{query}"));
    let tools = list_tools(|cursor| {
        let mut lookup = Lookup::post(target.clone(), &message.listing("stockade-tools", cursor));
        lookup
            .headers
            .extend([("accept", "application/json, text/event-stream".into()), ("mcp-method", "tools/list".into())]);
        let answer = subject.ask(lookup)?;
        // It comes as JSON, or as one of a stream of events.
        let text = String::from_utf8_lossy(&answer.body).replace("\r\n", "\n");
        let data =
            |event: &str| event.lines().filter_map(|line| line.strip_prefix("data:")).collect::<Vec<_>>().join("\n");
        let replies =
            text.split("\n\n").filter_map(|event| serde_json::from_str(&data(event)).ok()).chain([answer.json()]);
        Ok::<_, Need>(replies.into_iter().find(|reply: &Value| reply["id"] == "stockade-tools").unwrap_or_default())
    })?;
    Ok(Some(vec![server.call(&message, tools.as_deref()).map_err(malformed)?]))
}
