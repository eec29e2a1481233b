//! JSON that every server reads alike: no object names a key twice, not even in another case.

use std::collections::HashSet;

use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use crate::fields::fold;

#[derive(Debug, thiserror::Error)]
pub enum JsonError {
    #[error("its JSON cannot be read: {cause}")]
    Unreadable { cause: serde_json::Error },
    #[error("spell {key:?} as {name:?}")]
    Misspelt { key: String, name: String },
}

/// Its depth is limited to 128.
pub fn parse(bytes: &[u8]) -> Result<Value, JsonError> {
    let parsed = serde_json::from_slice::<Unambiguous>(bytes).and_then(|_| serde_json::from_slice(bytes));
    parsed.map_err(|cause| JsonError::Unreadable { cause })
}

/// A field by any spelling that a server may take for its name.
pub fn field<'v>(object: &'v Value, name: &str) -> Result<&'v Value, JsonError> {
    match object.as_object().into_iter().flatten().find(|(key, _)| *key != name && fold(key) == fold(name)) {
        Some((key, _)) => Err(JsonError::Misspelt { key: key.clone(), name: name.into() }),
        None => Ok(&object[name]),
    }
}

struct Unambiguous;

impl<'de> Deserialize<'de> for Unambiguous {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self)
    }
}

macro_rules! accept {
    ($($method:ident($($kind:ty)?)),*) => {
        $(fn $method<E>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        })*
    };
}

impl<'de> Visitor<'de> for Unambiguous {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some((key, Self)) = entries.next_entry::<String, Self>()? {
            if !seen.insert(fold(&key)) {
                return Err(A::Error::custom(format!("the key \"{key:.80}\" is repeated")));
            }
        }
        Ok(self)
    }
}
