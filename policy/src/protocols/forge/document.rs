//! Reads a GraphQL request down to its mutations, each with its `input`, and the fields that it selects.

use std::collections::{HashMap, HashSet};

use apollo_parser::Parser;
use apollo_parser::cst::{self, CstNode, Definition, Selection, SelectionSet};
use serde_json::{Map, Value};

const MAX_DEPTH: usize = 64;
const MAX_TOKENS: usize = 100_000;
const MAX_MUTATIONS: usize = 50;
const MAX_EXPANDED: usize = 256 << 20;

#[derive(Debug, thiserror::Error)]
pub enum GraphqlError {
    #[error("its GraphQL cannot be read: {message:.200}")]
    Syntax { message: String },
    #[error("its variables could expand past the limit of 256 MiB")]
    TooLarge,
    #[error("its GraphQL defines a fragment twice")]
    DuplicateFragment,
    #[error("its GraphQL has something other than operations and fragments")]
    NotExecutable,
    #[error("its GraphQL uses a fragment that it does not define")]
    UndefinedFragment,
    #[error("it has over {MAX_MUTATIONS} mutations")]
    TooManyMutations,
    #[error("its GraphQL gives {name:.80} twice")]
    DuplicateArgument { name: String },
}

/// Of every operation in it, whichever one it asks to have run, and whatever its directives would skip.
pub struct GraphqlDocument {
    pub mutations: Vec<(String, Value)>,
    /// The names of all that it selects, at any depth.
    pub fields: HashSet<String>,
}

pub fn parse(query: &str, variables: &Value) -> Result<GraphqlDocument, GraphqlError> {
    let tree = Parser::new(query).recursion_limit(MAX_DEPTH).token_limit(MAX_TOKENS).parse();
    if let Some(error) = tree.errors().next() {
        return Err(GraphqlError::Syntax { message: error.message().into() });
    }
    let uses = query.matches('$').count();
    if uses.saturating_mul(variables.to_string().len() + query.len()) > MAX_EXPANDED {
        return Err(GraphqlError::TooLarge);
    }
    let mut fragments = HashMap::new();
    let mut operations = Vec::new();
    for definition in tree.document().definitions() {
        match definition {
            Definition::OperationDefinition(operation) => operations.push(operation),
            Definition::FragmentDefinition(fragment) => {
                if fragments
                    .insert(name(fragment.fragment_name().and_then(|own| own.name())), fragment.selection_set())
                    .is_some()
                {
                    return Err(GraphqlError::DuplicateFragment);
                }
            }
            _ => return Err(GraphqlError::NotExecutable),
        }
    }
    let mut found = Vec::new();
    for operation in operations
        .iter()
        .filter(|operation| operation.operation_type().is_some_and(|kind| kind.mutation_token().is_some()))
    {
        let defaults = operation.variable_definitions().into_iter().flat_map(|list| list.variable_definitions());
        let defaults = defaults.map(|variable| {
            (variable.variable().and_then(|own| own.name()), variable.default_value().and_then(|own| own.value()))
        });
        let mut values = object(defaults, &Map::new())?;
        values.extend(variables.as_object().cloned().unwrap_or_default());
        let mut pending = Vec::from_iter(operation.selection_set());
        let mut spread = HashSet::new();
        while let Some(set) = pending.pop() {
            for selection in SelectionSet::selections(&set) {
                match selection {
                    Selection::InlineFragment(inner) => pending.extend(inner.selection_set()),
                    Selection::FragmentSpread(inner) => {
                        let named = name(inner.fragment_name().and_then(|own| own.name()));
                        let set = fragments.get(&named).ok_or(GraphqlError::UndefinedFragment)?;
                        pending.extend(set.clone().filter(|_| spread.insert(named)));
                    }
                    Selection::Field(_) if found.len() >= MAX_MUTATIONS => {
                        return Err(GraphqlError::TooManyMutations);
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
    Ok(GraphqlDocument { mutations: found, fields: fields.map(|field| name(field.name())).collect() })
}

fn name(name: Option<cst::Name>) -> String {
    name.map(|name| name.text().to_string()).unwrap_or_default()
}

fn object(
    fields: impl Iterator<Item = (Option<cst::Name>, Option<cst::Value>)>,
    variables: &Map<String, Value>,
) -> Result<Map<String, Value>, GraphqlError> {
    let mut object = Map::new();
    for (key, inner) in fields {
        let inner = inner.map(|inner| value(&inner, variables)).transpose()?.unwrap_or_default();
        if object.insert(name(key.clone()), inner).is_some() {
            return Err(GraphqlError::DuplicateArgument { name: name(key) });
        }
    }
    Ok(object)
}

fn value(written: &cst::Value, variables: &Map<String, Value>) -> Result<Value, GraphqlError> {
    let text = || written.source_string().trim_matches(|c: char| c.is_whitespace() || c == ',').to_owned();
    Ok(match written {
        cst::Value::Variable(variable) => variables.get(&name(variable.name())).cloned().unwrap_or_default(),
        cst::Value::StringValue(string) => String::from(string).into(),
        cst::Value::BooleanValue(boolean) => boolean.true_token().is_some().into(),
        cst::Value::NullValue(_) => Value::Null,
        cst::Value::EnumValue(word) => name(word.name()).into(),
        cst::Value::IntValue(_) | cst::Value::FloatValue(_) => text().into(),
        cst::Value::ListValue(list) => list.values().map(|item| value(&item, variables)).collect::<Result<_, _>>()?,
        cst::Value::ObjectValue(fields) => {
            object(fields.object_fields().map(|field| (field.name(), field.value())), variables)?.into()
        }
    })
}
