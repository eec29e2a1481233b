//! Puts a call in the terms of `rules/schema.cedarschema`.

use std::collections::HashSet;
use std::error::Error;

use cedar_policy::{
    Context, Entities, Entity, EntityId, EntityTypeName, EntityUid, Request, RestrictedExpression as Value,
};
use profiles::Access;

use crate::request_path::Reading;
use crate::{Action, Actor, Call, Finding, word};

pub(crate) struct Question {
    pub request: Request,
    pub entities: Entities,
}

/// Parsing a type's name is slow, so it is done once.
pub(crate) struct Vocabulary {
    session: Entity,
    action: EntityTypeName,
    resource: EntityTypeName,
}

type Fallible<T> = Result<T, Box<dyn Error>>;

impl Vocabulary {
    pub fn new(actor: &Actor) -> Fallible<Self> {
        let profiles = Value::new_set(actor.profiles.iter().map(text));
        let attributes = [("user", text(&actor.user)), ("workspace", text(&actor.workspace)), ("profiles", profiles)];
        let session = EntityUid::from_type_name_and_id("Session".parse()?, EntityId::new(&actor.session));
        Ok(Self {
            session: Entity::new(session, named(attributes).collect(), HashSet::new())?,
            action: "Action".parse()?,
            resource: "Resource".parse()?,
        })
    }

    pub fn question(&self, call: &Call<'_>, action: &Action, reading: Reading) -> Fallible<Question> {
        let name = call.resource(reading);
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
        Ok(Question {
            request: Request::new(self.session.uid(), verb, id, context(call, reading)?, None)?,
            entities: Entities::from_entities([self.session.clone(), resource], None)?,
        })
    }
}

fn context(call: &Call<'_>, reading: Reading) -> Fallible<Context> {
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
        ("finding", text(call.finding.as_ref().map_or("", Finding::rule))),
    ]))?;
    let mut pairs = vec![("network", network)];
    if let Some(http) = &call.http {
        let record = [("method", text(&http.method)), ("path", text(http.path.canonical(reading)))];
        pairs.push(("http", Value::new_record(named(record))?));
    }
    Ok(Context::from_pairs(named(pairs))?)
}

fn text(value: impl Into<String>) -> Value {
    Value::new_string(value.into())
}

fn named(pairs: impl IntoIterator<Item = (&'static str, Value)>) -> impl Iterator<Item = (String, Value)> {
    pairs.into_iter().map(|(name, value)| (name.to_owned(), value))
}
