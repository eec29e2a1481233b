//! Requests that may show what a changed entry of `[hosts]` newly allows. Each is then put to both versions.

use profiles::widening::{HostChange, HostWidening};
use profiles::{Conditions, Protocol, Route, Segment};

pub struct Example {
    pub request: String,
    pub body: String,
}

const METHODS: [&str; 3] = ["GET", "POST", "DELETE"];
const STATEMENTS: [&str; 3] = ["SELECT 1", "INSERT INTO orders VALUES (1)", "DROP TABLE orders"];
const REDIS_COMMANDS: [&str; 3] = ["GET name", "SET name value", "FLUSHALL"];

/// The likeliest first.
pub fn of(HostWidening { scope, new, change, .. }: &HostWidening) -> Vec<Example> {
    let (Some(name), Some(&port)) = (scope.sample(), scope.ports().iter().max()) else { return Vec::new() };
    if !new.inspect {
        return vec![Example { request: format!("tcp://{name}:{port}"), body: String::new() }];
    }
    if let Some(protocol) = new.protocol.filter(|protocol| protocol.is_database()) {
        let (database, bodies) = if protocol == Protocol::Redis { ("0", REDIS_COMMANDS) } else { ("main", STATEMENTS) };
        let request = format!("{}://{name}:{port}/{database}", protocol.name());
        return bodies.map(|body| Example { request: request.clone(), body: body.into() }).into();
    }
    let origin = match port {
        443 => format!("https://{name}"),
        80 => format!("http://{name}"),
        _ => format!("https://{name}:{port}"),
    };
    let any = [Route::any()];
    let routes = match change {
        HostChange::Route(route) => std::slice::from_ref(&**route),
        _ => new.routes.as_deref().unwrap_or(&any),
    };
    routes.iter().flat_map(|route| along(route, &origin)).collect()
}

fn along(route: &Route, origin: &str) -> Vec<Example> {
    let segment = |segment: &Segment| match segment {
        Segment::Parts(parts) => parts.join("example"),
        Segment::Named(name) => {
            values(&route.params).find(|(known, _)| *known == name).map_or("example".into(), |(_, value)| value)
        }
        Segment::Rest => "example".into(),
    };
    let path = Vec::from_iter(route.matcher.segments.iter().map(segment)).join("/");
    let query =
        Some(form(&route.query)).filter(|query| !query.is_empty()).map(|query| format!("?{query}")).unwrap_or_default();
    let methods = route.matcher.method.as_deref().map_or(METHODS.into(), |method| vec![method]);
    let example = |method| Example { request: format!("{method} {origin}/{path}{query}"), body: form(&route.body) };
    methods.into_iter().map(example).collect()
}

fn values(conditions: &Conditions) -> impl Iterator<Item = (&String, String)> {
    let value =
        |texts: Vec<String>| texts.into_iter().next_back().filter(|text| text != "*").unwrap_or("example".into());
    conditions.iter().map(move |(name, allowed)| (name, value(allowed.texts())))
}

fn form(conditions: &Conditions) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(values(conditions)).finish()
}
