//! A port of the session that the host may reach.

use std::num::NonZeroU16;
use std::str::FromStr;

use crate::ParseError;
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Written")]
pub struct Published {
    pub on_host: u16,
    pub inside: u16,
}

#[derive(Deserialize, JsonSchema)]
#[serde(untagged, expecting = "this is not a port\nWrite it like 3000, or \"8080:3000\" to offer 3000 as 8080.")]
enum Written {
    Same(u16),
    Text(String),
}

impl TryFrom<Written> for Published {
    type Error = ParseError;

    fn try_from(written: Written) -> Result<Self, ParseError> {
        match written {
            Written::Same(port) => port.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
    }
}

impl FromStr for Published {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, ParseError> {
        let port =
            |port: &str| port.parse().map(NonZeroU16::get).map_err(|_| ParseError::PublishedPort { text: text.into() });
        let (on_host, inside) = text.split_once(':').unwrap_or((text, text));
        Ok(Self { on_host: port(on_host)?, inside: port(inside)? })
    }
}
