//! Reads a GraphQL request down to its mutations, each with its `input`, and the fields that it selects.

use std::collections::{HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode, Definition, Selection, SelectionSet};
use serde_json::{Map, Value};

const DEEPEST: usize = 64;
const MAX_TOKENS: usize = 100_000;
const MAX_MUTATIONS: usize = 50;
const MAX_EXPANDED: usize = 256 << 20;

type Fallible<T> = Result<T, String>;

/// Of every operation in it, whichever one it asks to have run, and whatever its directives would skip.
pub struct Document {
    pub mutations: Vec<(String, Value)>,
    /// The names of all that it selects, at any depth.
    pub fields: HashSet<String>,
}

pub fn parse(query: &str, variables: &Value) -> Fallible<Document> {
    let tree = Parser::new(query).recursion_limit(DEEPEST).token_limit(MAX_TOKENS).parse();
    if let Some(error) = tree.errors().next() {
        return Err(format!("its GraphQL cannot be read: {:.200}", error.message()));
    }
    let uses = query.matches('$').count();
    if uses.saturating_mul(variables.to_string().len() + query.len()) > MAX_EXPANDED {
        return Err("its variables could expand past the limit of 256 MiB".into());
    }
    let (mut fragments, mut operations) = (HashMap::new(), Vec::new());
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation_name) => operations.push(operation_name),
            Definition::FragmentDefinition(fragment) => {
                if fragments
                    .insert(name(fragment.fragment_name().and_then(|own| own.name())), fragment.selection_set())
                    .is_some()
                {
                    return Err("its GraphQL defines a fragment twice".into());
                }
            }
            _ => return Err("its GraphQL has something other than operations and fragments".into()),
        }
    }
    let mut found = Vec::new();
    for operation_name in operations
        .iter()
        .filter(|operation_name| operation_name.operation_type().is_some_and(|kind| kind.mutation_token().is_some()))
    {
        let defaults = operation_name.variable_definitions().into_iter().flat_map(|list| list.variable_definitions());
        let defaults = defaults.map(|variable| {
            (variable.variable().and_then(|own| own.name()), variable.default_value().and_then(|own| own.value()))
        });
        let mut values = object(defaults, &Map::new())?;
        values.extend(variables.as_object().cloned().unwrap_or_default());
        let (mut pending, mut spread) = (Vec::from_iter(operation_name.selection_set()), HashSet::new());
        while let Some(set) = pending.pop() {
            for selection in SelectionSet::selections(&set) {
                match selection {
                    Selection::InlineFragment(inner) => pending.extend(inner.selection_set()),
                    Selection::FragmentSpread(inner) => {
                        let named = name(inner.fragment_name().and_then(|own| own.name()));
                        let set = fragments.get(&named).ok_or("its GraphQL uses a fragment that it does not define")?;
                        pending.extend(set.clone().filter(|_| spread.insert(named)));
                    }
                    Selection::Field(_) if found.len() >= MAX_MUTATIONS => {
                        return Err(format!("it has over {MAX_MUTATIONS} mutations"));
                    }
                    Selection::Field(field) => {
                        let arguments = field.arguments().into_iter().flat_map(|list| list.arguments());
                        let mut arguments =
                            object(arguments.map(|argument| (argument.name(), argument.value())), &values)?;
                        found.push((name(field.name()), arguments.remove("input").unwrap_or_default()));
                    }
                }
            }
        }
    }
    found.retain(|(name, _)| name != "__typename");
    let fields = tree.document().syntax().descendants().filter_map(cst::Field::cast);
    Ok(Document { mutations: found, fields: fields.map(|field| name(field.name())).collect() })
}

fn name(name: Option<cst::Name>) -> String {
    name.map(|name| name.text().to_string()).unwrap_or_default()
}

fn object(
    fields: impl Iterator<Item = (Option<cst::Name>, Option<cst::Value>)>,
    variables: &Map<String, Value>,
) -> Fallible<Map<String, Value>> {
    let mut object = Map::new();
    for (key, inner) in fields {
        let inner = inner.map(|inner| value(&inner, variables)).transpose()?.unwrap_or_default();
        if object.insert(name(key.clone()), inner).is_some() {
            return Err(format!("its GraphQL gives {:.80} twice", name(key)));
        }
    }
    Ok(object)
}

fn value(written: &cst::Value, variables: &Map<String, Value>) -> Fallible<Value> {
    let text = || written.source_string().trim_matches(|c: char| c.is_whitespace() || c == ',').to_owned();
    Ok(match written {
        cst::Value::Variable(variable) => variables.get(&name(variable.name())).cloned().unwrap_or_default(),
        cst::Value::StringValue(string) => String::from(string).into(),
        cst::Value::BooleanValue(boolean) => boolean.true_token().is_some().into(),
        cst::Value::NullValue(_) => Value::Null,
        cst::Value::EnumValue(word) => name(word.name()).into(),
        cst::Value::IntValue(_) | cst::Value::FloatValue(_) => text().into(),
        cst::Value::ListValue(list) => list.values().map(|item| value(&item, variables)).collect::<Fallible<_>>()?,
        cst::Value::ObjectValue(fields) => {
            object(fields.object_fields().map(|field| (field.name(), field.value())), variables)?.into()
        }
    })
}
