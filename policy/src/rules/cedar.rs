//! Puts a call in the terms of `rules/schema.cedarschema`.

use std::collections::{BTreeSet, HashSet};
use std::error::Error;

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request, RestrictedExpression as Value,
};
use profiles::Access;

use crate::network::request_path::PathReading;
use crate::{Action, Actor, Call, Fields, LocalCall, Operation, RuleId, WatchFinding, word};

pub(crate) struct CedarRequest {
    pub request: Request,
    pub entities: Entities,
    /// The id of each finding in the request, and the rule that must fire for it, if this version knows one.
    pub findings: Vec<(String, Option<RuleId>)>,
}

/// Parsing a type's name is slow, so it is done once.
pub(crate) struct RequestBuilder {
    session: Entity,
    action: EntityTypeName,
    resource: EntityTypeName,
    /// The types of `Fields` and `Numbers`. Only the users' rules test those, so with none they are left out.
    fields: Option<[EntityTypeName; 2]>,
}

/// Cedar has an error type for each thing that it builds.
type Built<T> = Result<T, Box<dyn Error>>;

/// A set of fields, by the attribute that holds it.
type Tagged = (&'static str, Entity);

impl RequestBuilder {
    pub fn new(actor: &Actor, with_fields: bool) -> Built<Self> {
        let profiles = Value::new_set(actor.profiles.iter().map(text));
        let attributes = [("user", text(&actor.user)), ("workspace", text(&actor.workspace)), ("profiles", profiles)];
        let session = EntityUid::from_type_name_and_id("Session".parse()?, EntityId::new(&actor.session));
        Ok(Self {
            session: Entity::new(session, named(attributes).collect(), HashSet::new())?,
            action: "Action".parse()?,
            resource: "Resource".parse()?,
            fields: if with_fields { Some(["Fields".parse()?, "Numbers".parse()?]) } else { None },
        })
    }

    pub fn request(
        &self,
        call: &Call<'_>,
        action: &Action,
        operation: Option<&Operation>,
        reading: PathReading,
    ) -> Built<CedarRequest> {
        let name = operation.map_or_else(|| call.resource(reading), |_| action.resource.clone());
        self.named_request(name, call, action, operation, reading)
    }

    pub fn named_request(
        &self,
        name: String,
        call: &Call<'_>,
        action: &Action,
        operation: Option<&Operation>,
        reading: PathReading,
    ) -> Built<CedarRequest> {
        let mut fields = self.fields(call, reading)?;
        let mut pairs = context(call, reading, &fields)?;
        pairs.extend(operation.map(|operation| self.operation(operation, &mut fields)).transpose()?);
        let on_network = call.finding.as_ref().map(|finding| (finding.rule().to_string(), Some(finding.rule())));
        let findings = on_network.into_iter().chain(operation.and_then(finding_of)).collect();
        Ok(CedarRequest { findings, ..self.build(name, action, Context::from_pairs(named(pairs))?, fields)? })
    }

    pub fn local_request(
        &self,
        LocalCall { action, finding, command, operation, .. }: &LocalCall,
    ) -> Built<CedarRequest> {
        let watch = Value::new_record(named([("finding", text(finding.as_ref().map_or("", WatchFinding::as_str)))]))?;
        let mut pairs = vec![("watch", watch)];
        let mut fields = Vec::new();
        if let Some((program, arguments)) = command.split_first() {
            let record = [("program", text(program)), ("arguments", Value::new_set(arguments.iter().map(text)))];
            pairs.push(("command", Value::new_record(named(record))?));
        }
        pairs.extend(operation.as_ref().map(|operation| self.operation(operation, &mut fields)).transpose()?);
        let on_watch = finding.as_ref().map(|finding| (finding.to_string(), finding.rule().cloned()));
        let findings = on_watch.into_iter().chain(operation.as_deref().and_then(finding_of)).collect();
        let context = Context::from_pairs(named(pairs))?;
        Ok(CedarRequest { findings, ..self.build(action.resource.clone(), action, context, fields)? })
    }

    fn operation(&self, operation: &Operation, entities: &mut Vec<Tagged>) -> Built<(&'static str, Value)> {
        let mut record = vec![
            ("protocol", text(&operation.protocol)),
            ("name", text(&operation.name)),
            ("finding", text(operation.finding_id())),
        ];
        if let Some([texts, numbers]) = &self.fields {
            let arguments = operation.arguments.as_ref().map(ToString::to_string).unwrap_or_default();
            let arguments = Fields::of_body(arguments.as_bytes(), false)?;
            let tagged = [
                tagged("arguments", texts, as_texts(&arguments))?,
                tagged("numbers", numbers, as_numbers(&arguments))?,
            ];
            record.extend(references(&tagged));
            entities.extend(tagged);
        }
        Ok(("operation", Value::new_record(named(record))?))
    }

    fn build(&self, name: String, action: &Action, context: Context, fields: Vec<Tagged>) -> Built<CedarRequest> {
        let id = EntityUid::from_type_name_and_id(self.resource.clone(), EntityId::new(&name));
        let attributes = [
            ("name", text(name)),
            ("kind", text(word(action.kind))),
            ("environment", text(word(action.environment))),
            ("reversible", Value::new_bool(action.reversible)),
            ("own", Value::new_bool(action.own)),
            ("tier", Value::new_long(action.tier.into())),
        ];
        let branch = action.branch.as_ref().map(|branch| ("branch", text(branch)));
        let resource = Entity::new(id.clone(), named(attributes.into_iter().chain(branch)).collect(), HashSet::new())?;
        let verb = EntityUid::from_type_name_and_id(self.action.clone(), EntityId::new(word(action.verb)));
        let entities = [self.session.clone(), resource].into_iter().chain(fields.into_iter().map(|(_, entity)| entity));
        Ok(CedarRequest {
            request: Request::new(self.session.uid(), verb, id, context, None)?,
            entities: Entities::from_entities(entities, None)?,
            findings: Vec::new(),
        })
    }

    /// By their attribute of `http`. A body that is unread is left out, so that a rule which needs it fails.
    fn fields(&self, call: &Call<'_>, reading: PathReading) -> Built<Vec<Tagged>> {
        let (Some([texts, numbers]), Some(http)) = (&self.fields, &call.http) else { return Ok(Vec::new()) };
        let parameters = call.route(reading).map(|(_, parameters)| parameters).unwrap_or_default();
        let mut sets = vec![
            tagged("params", texts, as_texts(&parameters))?,
            tagged("query", texts, as_texts(&http.query_fields()))?,
        ];
        if let Some(body) = &http.body {
            sets.extend([tagged("body", texts, as_texts(body))?, tagged("body_numbers", numbers, as_numbers(body))?]);
        }
        Ok(sets)
    }
}

fn finding_of(operation: &Operation) -> Option<(String, Option<RuleId>)> {
    operation.finding.as_ref().map(|finding| (finding.to_string(), finding.rule().cloned()))
}

fn tagged(name: &'static str, kind: &EntityTypeName, tags: Vec<(String, Value)>) -> Built<Tagged> {
    let id = EntityUid::from_type_name_and_id(kind.clone(), EntityId::new(name));
    Ok((name, Entity::new_with_tags(id, [], [], tags)?))
}

fn references(tagged: &[Tagged]) -> impl Iterator<Item = (&'static str, Value)> {
    tagged.iter().map(|(name, entity)| (*name, Value::new_entity_uid(entity.uid())))
}

fn as_texts(fields: &Fields) -> Vec<(String, Value)> {
    let joined = |values: &BTreeSet<String>| text(Vec::from_iter(values.iter().cloned()).join(","));
    fields.iter().map(|(name, values)| (name.clone(), joined(values))).collect()
}

fn as_numbers(fields: &Fields) -> Vec<(String, Value)> {
    fields.iter().filter_map(|(name, values)| Some((name.clone(), number(values)?))).collect()
}

fn number(values: &BTreeSet<String>) -> Option<Value> {
    let only = values.first().filter(|_| values.len() == 1)?;
    let rounded =
        || only.parse().ok().filter(|real: &f64| !real.is_nan()).map(|real| real.abs().ceil().copysign(real) as i64);
    only.parse().ok().or_else(rounded).map(Value::new_long)
}

fn context(call: &Call<'_>, reading: PathReading, fields: &[Tagged]) -> Built<Vec<(&'static str, Value)>> {
    let access = match call.grant.map(|(_, host)| host.access) {
        None => "none",
        Some(Access::Read) => "read",
        Some(Access::Write) => "write",
    };
    let network = Value::new_record(named([
        ("host", text(call.host.as_str())),
        ("port", Value::new_long(call.port.into())),
        ("tls", Value::new_bool(call.tls)),
        ("access", text(access)),
        ("routed", Value::new_bool(call.is_routed())),
        ("credential", text(call.credential().unwrap_or_default())),
        ("finding", text(call.finding.as_ref().map(|finding| finding.rule().to_string()).unwrap_or_default())),
    ]))?;
    let mut pairs = vec![("network", network)];
    if let Some(http) = &call.http {
        let record = [("method", text(&http.method)), ("path", text(http.path.canonical(reading)))];
        pairs.push(("http", Value::new_record(named(record.into_iter().chain(references(fields))))?));
    }
    Ok(pairs)
}

fn text(value: impl Into<String>) -> Value {
    Value::new_string(value.into())
}

fn named(pairs: impl IntoIterator<Item = (&'static str, Value)>) -> impl Iterator<Item = (String, Value)> {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value))
}
