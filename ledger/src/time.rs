//! The two ways in which times are stored: as text in RFC 3339, and as milliseconds since 1970.

use std::time::{Duration, SystemTime};

pub fn rfc3339(time: SystemTime) -> String {
    humantime::format_rfc3339_millis(time).to_string()
}

/// Zero for a text that is no time, or lies after `now`.
pub fn age(time: &str, now: SystemTime) -> Duration {
    humantime::parse_rfc3339(time).ok().and_then(|time| now.duration_since(time).ok()).unwrap_or_default()
}

pub fn unix_millis(time: SystemTime) -> i64 {
    millis(time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

/// The time that lies `span` from now, in milliseconds since 1970.
pub fn after(span: Duration) -> i64 {
    unix_millis(SystemTime::now()).saturating_add(millis(span))
}

fn millis(span: Duration) -> i64 {
    span.as_millis().try_into().unwrap_or(i64::MAX)
}

/// For serde: a time in RFC 3339, or null.
pub mod optional {
    use std::time::SystemTime;

    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    pub fn serialize<S: Serializer>(time: &Option<SystemTime>, to: S) -> Result<S::Ok, S::Error> {
        time.map(super::rfc3339).serialize(to)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(from: D) -> Result<Option<SystemTime>, D::Error> {
        let text = Option::<String>::deserialize(from)?;
        text.map(|text| humantime::parse_rfc3339(&text).map_err(D::Error::custom)).transpose()
    }
}
