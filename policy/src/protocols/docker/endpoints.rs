//! Every endpoint of the API, and what becomes of a call to it.

use profiles::Verb::{self, Delete, Execute, Read, Write};

use self::Handler::*;
use self::Handling::{Allowed, Refused, Rewritten};

pub struct Endpoint {
    /// With the path as the API's description writes it.
    pub route: &'static str,
    pub verb: Verb,
    pub handling: Handling,
}

pub enum Handling {
    /// It is passed on for a container or a command of the session's own, with only these parameters.
    Allowed(&'static [&'static str]),
    Rewritten(Handler),
    /// With what to do instead.
    Refused(&'static str),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Handler {
    Ping,
    Version,
    Info,
    Events,
    ListContainers,
    CreateContainer,
    InspectContainer,
    StartContainer,
    StopContainer,
    RestartContainer,
    WaitForContainer,
    RenameContainer,
    RemoveContainer,
    PruneContainers,
    CreateExec,
    StartExec,
    InspectExec,
    ListImages,
    InspectImage,
    ImageHistory,
    TagImage,
    RemoveImage,
    PruneImages,
    Pull,
    Push,
    Build,
    ListVolumes,
    CreateVolume,
    InspectVolume,
    RemoveVolume,
    PruneVolumes,
    ListNetworks,
    CreateNetwork,
    InspectNetwork,
    RemoveNetwork,
    PruneNetworks,
    Connect,
    Disconnect,
}

const fn row(route: &'static str, verb: Verb, handling: Handling) -> Endpoint {
    Endpoint { route, verb, handling }
}

const OUTSIDE: Handling = Refused(
    "This call is about the whole container engine, not only this session. Ask the user to do it outside the session.",
);
const NEW_IMAGE: Handling = Refused("Make the image with `docker build`.");
const ARCHIVE: Handling = Refused("Push the image to a listed registry, or use `docker export`.");
const BUILDKIT: Handling =
    Refused("Stockade cannot check BuildKit's calls. Use the classic builder: DOCKER_BUILDKIT=0.");
const STREAMS: &[&str] = &["detachKeys", "logs", "stream", "stdin", "stdout", "stderr"];

/// A route that ends in `/**` stands for every method and path from there on.
#[rustfmt::skip]
const ENDPOINTS: &[Endpoint] = &[
    row("GET /_ping", Read, Rewritten(Ping)),
    row("HEAD /_ping", Read, Rewritten(Ping)),
    row("GET /version", Read, Rewritten(Version)),
    row("GET /info", Read, Rewritten(Info)),
    row("GET /events", Read, Rewritten(Events)),
    row("GET /system/df", Read, OUTSIDE),
    row("POST /auth", Write, Refused("A session cannot log in to a registry. Ask the user to log in outside the session, and to list that host in the profile.")),

    row("GET /containers/json", Read, Rewritten(ListContainers)),
    row("POST /containers/create", Write, Rewritten(CreateContainer)),
    row("POST /containers/prune", Delete, Rewritten(PruneContainers)),
    row("GET /containers/{id}/json", Read, Rewritten(InspectContainer)),
    row("POST /containers/{id}/start", Execute, Rewritten(StartContainer)),
    row("POST /containers/{id}/restart", Execute, Rewritten(RestartContainer)),
    row("POST /containers/{id}/rename", Write, Rewritten(RenameContainer)),
    row("DELETE /containers/{id}", Delete, Rewritten(RemoveContainer)),
    row("POST /containers/{id}/stop", Write, Rewritten(StopContainer)),
    row("POST /containers/{id}/kill", Write, Allowed(&["signal"])),
    row("POST /containers/{id}/pause", Write, Allowed(&[])),
    row("POST /containers/{id}/unpause", Write, Allowed(&[])),
    row("POST /containers/{id}/resize", Write, Allowed(&["h", "w"])),
    row("POST /containers/{id}/attach", Write, Allowed(STREAMS)),
    row("POST /containers/{id}/wait", Read, Rewritten(WaitForContainer)),
    row("GET /containers/{id}/logs", Read, Allowed(&["follow", "stdout", "stderr", "since", "until", "timestamps", "tail"])),
    // Its `ps_args` would go to a `ps` on the host.
    row("GET /containers/{id}/top", Read, Allowed(&[])),
    row("GET /containers/{id}/changes", Read, Allowed(&[])),
    row("GET /containers/{id}/export", Read, Allowed(&[])),
    row("GET /containers/{id}/stats", Read, Allowed(&["stream", "one-shot"])),
    row("HEAD /containers/{id}/archive", Read, Allowed(&["path"])),
    row("GET /containers/{id}/archive", Read, Allowed(&["path"])),
    row("PUT /containers/{id}/archive", Write, Allowed(&["path", "noOverwriteDirNonDir", "copyUIDGID"])),
    row("GET /containers/{id}/attach/ws", Write, Refused("Attach without a WebSocket.")),
    row("POST /containers/{id}/update", Write, Refused("Create the container again with those settings.")),

    row("POST /containers/{id}/exec", Execute, Rewritten(CreateExec)),
    row("POST /exec/{id}/start", Execute, Rewritten(StartExec)),
    row("GET /exec/{id}/json", Read, Rewritten(InspectExec)),
    row("POST /exec/{id}/resize", Write, Allowed(&["h", "w"])),

    row("GET /images/json", Read, Rewritten(ListImages)),
    row("POST /images/create", Read, Rewritten(Pull)),
    row("POST /images/prune", Delete, Rewritten(PruneImages)),
    row("GET /images/search", Read, Refused("Search on the registry's website instead. The profile must list that host.")),
    row("GET /images/get", Read, ARCHIVE),
    row("POST /images/load", Write, NEW_IMAGE),
    row("GET /images/{name}/json", Read, Rewritten(InspectImage)),
    row("GET /images/{name}/history", Read, Rewritten(ImageHistory)),
    row("POST /images/{name}/push", Write, Rewritten(Push)),
    row("POST /images/{name}/tag", Write, Rewritten(TagImage)),
    row("DELETE /images/{name}", Delete, Rewritten(RemoveImage)),
    row("GET /images/{name}/get", Read, ARCHIVE),
    row("GET /images/{name}/attestations", Read, OUTSIDE),
    row("GET /distribution/{name}/json", Read, Refused("Pull the image, and inspect it.")),
    row("POST /commit", Write, NEW_IMAGE),
    row("POST /build", Execute, Rewritten(Build)),
    row("POST /build/prune", Delete, Rewritten(PruneImages)),
    row("POST /session", Execute, BUILDKIT),
    row("POST /grpc", Execute, BUILDKIT),

    row("GET /volumes", Read, Rewritten(ListVolumes)),
    row("POST /volumes/create", Write, Rewritten(CreateVolume)),
    row("POST /volumes/prune", Delete, Rewritten(PruneVolumes)),
    row("GET /volumes/{name}", Read, Rewritten(InspectVolume)),
    row("DELETE /volumes/{name}", Delete, Rewritten(RemoveVolume)),
    row("PUT /volumes/{name}", Write, OUTSIDE),

    row("GET /networks", Read, Rewritten(ListNetworks)),
    row("POST /networks/create", Write, Rewritten(CreateNetwork)),
    row("POST /networks/prune", Delete, Rewritten(PruneNetworks)),
    row("GET /networks/{id}", Read, Rewritten(InspectNetwork)),
    row("DELETE /networks/{id}", Delete, Rewritten(RemoveNetwork)),
    row("POST /networks/{id}/connect", Write, Rewritten(Connect)),
    row("POST /networks/{id}/disconnect", Write, Rewritten(Disconnect)),

    row("* /plugins/**", Write, OUTSIDE),
    row("* /swarm/**", Write, OUTSIDE),
    row("* /nodes/**", Write, OUTSIDE),
    row("* /services/**", Write, OUTSIDE),
    row("* /tasks/**", Write, OUTSIDE),
    row("* /secrets/**", Write, OUTSIDE),
    row("* /configs/**", Write, OUTSIDE),
    row("* /libpod/**", Write, Refused("This is podman's own API. Use the `docker` client, which works with podman too.")),
];

impl Endpoint {
    /// With the name in its path. `path` is decoded, and may start with any version of the API.
    pub fn of<'p>(method: &str, path: &'p str) -> Option<(&'static Self, &'p str)> {
        let versioned = path.strip_prefix("/v").filter(|rest| rest.starts_with(|first: char| first.is_ascii_digit()));
        let path = versioned.and_then(|rest| Some(&rest[rest.find('/')?..])).unwrap_or(path);
        ENDPOINTS.iter().find_map(|endpoint| Some((endpoint, endpoint.name_in(method, path)?)))
    }

    fn name_in<'p>(&self, method: &str, path: &'p str) -> Option<&'p str> {
        let (own_method, pattern) = self.route.split_once(' ')?;
        if let Some(family) = pattern.strip_suffix("/**") {
            return path.strip_prefix(family).filter(|rest| rest.is_empty() || rest.starts_with('/')).map(|_| "");
        }
        let name = match pattern.split_once('{').zip(pattern.split_once('}')) {
            Some(((start, _), (_, end))) => path.strip_prefix(start)?.strip_suffix(end).filter(|name| !name.is_empty()),
            None => (pattern == path).then_some(""),
        };
        name.filter(|_| own_method == method)
    }

    /// Its body is an archive, which streams. Any other is JSON.
    pub fn takes_an_archive(&self) -> bool {
        ["POST /build", "PUT /containers/{id}/archive", "POST /images/load"].contains(&self.route)
    }

    /// The path for the engine.
    pub fn path_for(&self, id: &str) -> String {
        self.route.split(' ').next_back().unwrap_or_default().replace("{id}", id)
    }
}
