//! A Dockerfile, a container's settings and an image's name. What the engine gets must pass the same check again, unchanged.

use std::collections::BTreeMap;

use policy::docker::dockerfile::{self, Rewriting};
use policy::docker::{self, CONTAINER, ImageReference};

pub fn read(bytes: &[u8]) -> bool {
    let text = String::from_utf8_lossy(bytes);
    settings(&text) | name(&text) | build(&text)
}

fn settings(text: &str) -> bool {
    let Some((_, allowed)) = serde_json::from_str(text).ok().and_then(|body| docker::rebuild(&body, CONTAINER).ok())
    else {
        return false;
    };
    assert!(docker::rebuild(&allowed, CONTAINER).is_ok(), "{allowed}");
    assert!(["Binds", "Mounts", "CapAdd", "Privileged"].iter().all(|field| allowed["HostConfig"].get(field).is_none()));
    true
}

fn name(text: &str) -> bool {
    let Some(reference) = ImageReference::parse(text, "") else { return false };
    // It becomes part of the path of a request.
    assert!(!text.contains(|own: char| !own.is_ascii_graphic() || "?#%".contains(own)), "{text}");
    assert!(text.split('/').all(|part| !["", ".", ".."].contains(&part)), "{text}");
    assert!(ImageReference::parse(&reference.to_string(), "") == Some(reference), "{text}");
    true
}

fn build(text: &str) -> bool {
    let (arguments, resolve) = (&BTreeMap::new(), &|_: &str| Ok("resolved".to_owned()));
    let rewriting = Rewriting { arguments, prologue: "", run_flag: None, target: None, resolve, refuse: drop };
    let Ok(once) = rewriting.apply(&dockerfile::parse(text)) else { return false };
    assert_eq!(rewriting.apply(&dockerfile::parse(&once)).as_ref(), Ok(&once));
    !once.is_empty()
}

pub fn seeds() -> Vec<Vec<u8>> {
    let texts = [
        "ARG A=1\nFROM base:${A} AS one\nRUN --mount=type=cache a \\\n b\nFROM one\nCOPY --from=0 --chown=a b c\nADD [\"a\", \"b\"]",
        r#"{"Image": "a", "Tty": true, "HostConfig": {"Binds": ["/a:/b"], "Privileged": false, "Ulimits": [{"Name": "a"}]}}"#,
        "registry.test:5000/team/app:1.2",
    ];
    texts.map(Vec::from).into()
}
