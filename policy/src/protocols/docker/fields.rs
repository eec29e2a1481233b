//! Every field of the API's bodies, and what becomes of it. A field with a blank value is dropped, whatever it is.

use serde_json::{Map, Value};

use self::FieldRule::{Allowed, Refused, Rewritten};
use self::Shape::{Flag, List, Number, Object, Table, Text};

pub type Field = (&'static str, FieldRule);

pub enum FieldRule {
    /// It goes to the engine, once it has this shape.
    Allowed(Shape),
    /// Stockade reads it, and gives the engine something of its own or nothing.
    Rewritten(Shape),
    /// With what to do instead.
    Refused(&'static str),
}

pub enum Shape {
    Text,
    Number,
    Flag,
    List(&'static Shape),
    /// By any keys.
    Table(&'static Shape),
    Object(&'static [Field]),
    /// Nothing of it is used.
    Ignored,
}

#[derive(Debug, thiserror::Error)]
pub enum FieldError {
    #[error("It sets {place}. {remedy}")]
    Refused { place: String, remedy: &'static str },
    #[error("It sets {0}, which Stockade does not know. Leave that option out.")]
    Unknown(String),
    #[error("The value of {0} has the wrong type. Fix the request.")]
    WrongType(String),
}

const TEXTS: Shape = List(&Text);
const LABELS: Shape = Table(&Text);
const IGNORED: FieldRule = Rewritten(Shape::Ignored);
const POWER: FieldRule = Refused("A container gets no more power than the session. Leave that option out.");
const DEVICE: FieldRule = Refused("A container cannot use the host's devices. Leave that option out.");
const ENGINES: FieldRule = Refused("Only the container engine may choose that. Leave that option out.");
const ADDRESS: FieldRule = Refused("Stockade chooses each address. Leave that out, and use the container's name.");

#[rustfmt::skip]
pub const CONTAINER: &[Field] = &[
    ("Hostname", Allowed(Text)), ("Domainname", Allowed(Text)), ("User", Allowed(Text)), ("WorkingDir", Allowed(Text)),
    ("AttachStdin", Allowed(Flag)), ("AttachStdout", Allowed(Flag)), ("AttachStderr", Allowed(Flag)),
    ("Tty", Allowed(Flag)), ("OpenStdin", Allowed(Flag)), ("StdinOnce", Allowed(Flag)),
    ("StopSignal", Allowed(Text)), ("StopTimeout", Allowed(Number)),
    ("Healthcheck", Allowed(Object(&[
        ("Test", Allowed(TEXTS)), ("Interval", Allowed(Number)), ("Timeout", Allowed(Number)), ("Retries", Allowed(Number)),
        ("StartPeriod", Allowed(Number)), ("StartInterval", Allowed(Number)),
    ]))),
    ("Image", Rewritten(Text)), ("Entrypoint", Rewritten(TEXTS)), ("Cmd", Rewritten(TEXTS)), ("Env", Rewritten(TEXTS)),
    ("Labels", Rewritten(LABELS)), ("NetworkDisabled", Rewritten(Flag)),
    ("ExposedPorts", Rewritten(Table(&Shape::Ignored))), ("Volumes", Rewritten(Table(&Shape::Ignored))),
    ("ArgsEscaped", IGNORED), ("OnBuild", IGNORED), ("Shell", IGNORED), ("MacAddress", IGNORED),
    // Some clients repeat the parameters of the URL here.
    ("Name", IGNORED), ("Platform", IGNORED),
    ("HostConfig", Rewritten(Object(HOST))),
    ("NetworkingConfig", Rewritten(Object(&[("EndpointsConfig", Rewritten(Table(&Object(ENDPOINT))))]))),
];

#[rustfmt::skip]
const HOST: &[Field] = &[
    ("AutoRemove", Allowed(Flag)), ("ReadonlyRootfs", Allowed(Flag)), ("ShmSize", Allowed(Number)), ("CapDrop", Allowed(TEXTS)),
    ("RestartPolicy", Allowed(Object(&[("Name", Allowed(Text)), ("MaximumRetryCount", Allowed(Number))]))),
    ("Ulimits", Allowed(List(&Object(&[("Name", Allowed(Text)), ("Soft", Allowed(Number)), ("Hard", Allowed(Number))])))),
    ("Memory", Allowed(Number)), ("MemoryReservation", Allowed(Number)), ("MemorySwap", Allowed(Number)),
    ("NanoCpus", Allowed(Number)), ("CpuPeriod", Allowed(Number)), ("CpuQuota", Allowed(Number)), ("CpuShares", Allowed(Number)),
    ("CpusetCpus", Allowed(Text)), ("CpusetMems", Allowed(Text)), ("ConsoleSize", Allowed(List(&Number))),

    ("Binds", Rewritten(TEXTS)), ("Mounts", Rewritten(List(&Object(MOUNT)))), ("Tmpfs", Rewritten(LABELS)),
    ("VolumesFrom", Rewritten(TEXTS)), ("Init", Rewritten(Flag)), ("PidsLimit", Rewritten(Number)),
    ("NetworkMode", Rewritten(Text)), ("Links", Rewritten(TEXTS)), ("ExtraHosts", Rewritten(TEXTS)),
    ("PortBindings", Rewritten(Table(&List(&Object(&[("HostIp", IGNORED), ("HostPort", Rewritten(Text))]))))),
    ("PublishAllPorts", Rewritten(Flag)),
    // Each of these passes only with a value that gives the container nothing.
    ("CapAdd", Rewritten(TEXTS)), ("SecurityOpt", Rewritten(TEXTS)), ("Sysctls", Rewritten(LABELS)), ("GroupAdd", Rewritten(TEXTS)),
    ("IpcMode", Rewritten(Text)), ("PidMode", Rewritten(Text)), ("UTSMode", Rewritten(Text)), ("UsernsMode", Rewritten(Text)),
    ("CgroupnsMode", Rewritten(Text)), ("VolumeDriver", Rewritten(Text)),
    // A log driver would write a file or reach a server from the host. The gate answers every lookup.
    ("LogConfig", IGNORED), ("Dns", IGNORED), ("DnsOptions", IGNORED), ("DnsSearch", IGNORED), ("ContainerIDFile", IGNORED),
    ("MemorySwappiness", IGNORED), ("OomScoreAdj", IGNORED), ("BlkioWeight", IGNORED), ("Isolation", IGNORED),
    ("CpuCount", IGNORED), ("CpuPercent", IGNORED), ("IOMaximumIOps", IGNORED), ("IOMaximumBandwidth", IGNORED),
    ("KernelMemory", IGNORED), ("KernelMemoryTCP", IGNORED),

    ("Privileged", POWER), ("MaskedPaths", POWER), ("ReadonlyPaths", POWER), ("OomKillDisable", POWER),
    ("CpuRealtimePeriod", POWER), ("CpuRealtimeRuntime", POWER),
    ("Devices", DEVICE), ("DeviceCgroupRules", DEVICE), ("DeviceRequests", DEVICE), ("BlkioWeightDevice", DEVICE),
    ("BlkioDeviceReadBps", DEVICE), ("BlkioDeviceWriteBps", DEVICE), ("BlkioDeviceReadIOps", DEVICE), ("BlkioDeviceWriteIOps", DEVICE),
    ("Cgroup", ENGINES), ("CgroupParent", ENGINES), ("Runtime", ENGINES), ("StorageOpt", ENGINES), ("Annotations", ENGINES),
];

const VOLUME_OPTION: FieldRule =
    Refused("A volume takes no driver or option, since one could name a path of the host. Use a bind mount.");

#[rustfmt::skip]
const MOUNT: &[Field] = &[
    ("Type", Rewritten(Text)), ("Source", Rewritten(Text)), ("Target", Rewritten(Text)), ("ReadOnly", Rewritten(Flag)),
    ("Consistency", IGNORED),
    ("BindOptions", Rewritten(Object(&[
        ("CreateMountpoint", Rewritten(Flag)),
        ("Propagation", IGNORED), ("NonRecursive", IGNORED), ("ReadOnlyNonRecursive", IGNORED), ("ReadOnlyForceRecursive", IGNORED),
    ]))),
    ("VolumeOptions", Rewritten(Object(&[
        ("NoCopy", Rewritten(Flag)), ("Labels", IGNORED), ("Subpath", VOLUME_OPTION),
        ("DriverConfig", Rewritten(Object(&[("Name", IGNORED), ("Options", VOLUME_OPTION)]))),
    ]))),
    ("TmpfsOptions", Rewritten(Object(&[("SizeBytes", Rewritten(Number)), ("Mode", Rewritten(Number)), ("Options", IGNORED)]))),
    ("ImageOptions", Refused("Copy the files in a build instead.")),
];

#[rustfmt::skip]
const ENDPOINT: &[Field] = &[
    ("Aliases", Rewritten(TEXTS)), ("Links", Rewritten(TEXTS)),
    ("IPAMConfig", ADDRESS), ("IPAddress", ADDRESS), ("GlobalIPv6Address", ADDRESS),
    ("MacAddress", IGNORED), ("DriverOpts", IGNORED), ("GwPriority", IGNORED), ("NetworkID", IGNORED), ("EndpointID", IGNORED),
    ("Gateway", IGNORED), ("IPPrefixLen", IGNORED), ("IPv6Gateway", IGNORED), ("GlobalIPv6PrefixLen", IGNORED), ("DNSNames", IGNORED),
];

/// For making a command, and for starting it.
#[rustfmt::skip]
pub const EXEC: &[Field] = &[
    ("AttachStdin", Allowed(Flag)), ("AttachStdout", Allowed(Flag)), ("AttachStderr", Allowed(Flag)), ("Tty", Allowed(Flag)),
    ("Detach", Allowed(Flag)), ("DetachKeys", Allowed(Text)), ("ConsoleSize", Allowed(List(&Number))),
    ("User", Allowed(Text)), ("WorkingDir", Allowed(Text)),
    ("Cmd", Rewritten(TEXTS)), ("Env", Rewritten(TEXTS)), ("Privileged", POWER),
    ("Container", IGNORED), ("Id", IGNORED), ("Hijack", IGNORED), ("Stdin", IGNORED), ("Stdout", IGNORED), ("Stderr", IGNORED),
];

#[rustfmt::skip]
pub const VOLUME: &[Field] = &[
    ("Name", Rewritten(Text)), ("Labels", Rewritten(LABELS)), ("Driver", Rewritten(Text)),
    ("DriverOpts", VOLUME_OPTION), ("ClusterVolumeSpec", VOLUME_OPTION),
];

/// For making a network, and for joining or leaving one. None of it reaches the engine.
#[rustfmt::skip]
pub const NETWORK: &[Field] = &[
    ("Name", Rewritten(Text)), ("Labels", Rewritten(LABELS)), ("Driver", Rewritten(Text)), ("Internal", Rewritten(Flag)),
    ("CheckDuplicate", IGNORED), ("Scope", IGNORED), ("Attachable", IGNORED), ("Ingress", IGNORED), ("ConfigOnly", IGNORED),
    ("ConfigFrom", IGNORED), ("IPAM", IGNORED), ("EnableIPv4", IGNORED), ("EnableIPv6", IGNORED), ("Options", IGNORED),
    ("Container", Rewritten(Text)), ("EndpointConfig", Rewritten(Object(ENDPOINT))), ("Force", IGNORED),
];

/// As Go writes a field that is not set.
fn is_blank(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_i64() == Some(0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(table) => table.values().all(is_blank),
    }
}

/// Returns all the fields that count, by their usual spelling, and then those of them that the engine may have as they are.
pub fn rebuild(body: &Value, fields: &'static [Field]) -> Result<(Value, Value), FieldError> {
    let all = checked(body, &Object(fields), "")?;
    let allowed = allowed_of(&all, fields);
    Ok((all, allowed))
}

fn checked(value: &Value, shape: &Shape, place: &str) -> Result<Value, FieldError> {
    Ok(match (shape, value) {
        (Shape::Ignored, _) => Map::new().into(),
        (Text, Value::String(_)) | (Flag, Value::Bool(_)) => value.clone(),
        (Number, Value::Number(number)) if number.is_i64() => value.clone(),
        (Text, Value::Null) => "".into(),
        (List(_), Value::Null) => Value::Array(Vec::new()),
        (Object(_), Value::Null) => Map::new().into(),
        // The API takes one word in place of a command.
        (List(Text), Value::String(_)) => Value::Array(vec![value.clone()]),
        (List(item), Value::Array(items)) => {
            items.iter().map(|own| checked(own, item, place)).collect::<Result<_, _>>()?
        }
        (Table(item), Value::Object(table)) => {
            let entry = |(key, own): (&String, _)| Ok((key.clone(), checked(own, item, place)?));
            Value::Object(table.iter().map(entry).collect::<Result<_, FieldError>>()?)
        }
        (Object(fields), Value::Object(table)) => {
            let mut kept = Map::new();
            for (key, own) in table {
                let place = format!("{place}{}{key:.60}", if place.is_empty() { "" } else { "." });
                // The engine, too, takes a name in any letter case.
                match fields.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)) {
                    Some((_, Rewritten(Shape::Ignored))) => {}
                    // A set of ports or of volumes has only blank values.
                    Some((name, Allowed(shape) | Rewritten(shape))) if own.is_object() || !is_blank(own) => {
                        kept.insert((*name).into(), checked(own, shape, &place)?);
                    }
                    _ if is_blank(own) => {}
                    Some((_, Refused(remedy))) => return Err(FieldError::Refused { place, remedy }),
                    _ => return Err(FieldError::Unknown(place)),
                }
            }
            kept.into()
        }
        _ => return Err(FieldError::WrongType(if place.is_empty() { "its body" } else { place }.into())),
    })
}

fn allowed_of(all: &Value, fields: &[Field]) -> Value {
    let kept = |(name, rule): &Field| match (rule, all.get(name)?) {
        (Allowed(_), value) => Some((*name, value.clone())),
        (Rewritten(Object(inner)), value) => Some((*name, allowed_of(value, inner))).filter(|(_, own)| !is_blank(own)),
        _ => None,
    };
    fields.iter().filter_map(kept).collect()
}
