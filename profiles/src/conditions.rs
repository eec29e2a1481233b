//! What a route demands of a request's parameters, query or body.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// By the field's name. The value `*` stands for any.
pub type Conditions = BTreeMap<String, Allowed>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "this is not a value, or a list of values\nPut a name with dots in quotes, like \"customer.id\" = 7."
)]
pub enum Allowed {
    One(Scalar),
    AnyOf(Vec<Scalar>),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Scalar {
    Text(String),
    Number(i64),
    Truth(bool),
}

impl Allowed {
    pub fn texts(&self) -> Vec<String> {
        let text = |value: &Scalar| match value {
            Scalar::Text(text) => text.clone(),
            Scalar::Number(number) => number.to_string(),
            Scalar::Truth(truth) => truth.to_string(),
        };
        match self {
            Self::One(one) => vec![text(one)],
            Self::AnyOf(list) => list.iter().map(text).collect(),
        }
    }

    pub fn contains(&self, value: &str) -> bool {
        self.texts().iter().any(|text| text == value || text == "*")
    }
}
