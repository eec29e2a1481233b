//! Podman's own filter lets a container make a mount namespace, in which a masked or sealed file could be moved. Docker's
//! does not. So the session's containers get podman's, without that.

use nix::sched::CloneFlags;
use serde_json::{Value, json};

use super::EngineClient;
use crate::error::{Error, Result};

#[rustfmt::skip]
const TAKEN_OUT: &[&str] = &[
    "clone", "clone3", "unshare", "mount", "umount", "umount2", "pivot_root", "open_tree", "open_tree_attr", "move_mount", "fsmount",
];
const ENOSYS: i32 = nix::errno::Errno::ENOSYS as i32;

pub fn narrowed_filter(engine: &EngineClient) -> Result<Value> {
    let known = ["/etc/containers/seccomp.json", "/usr/share/containers/seccomp.json"];
    // To ask takes as long as to start a container.
    let text = match known.iter().find_map(|path| std::fs::read(path).ok()) {
        Some(text) => Some(text),
        None => engine.own_api().get("/info").read()?["host"]["security"]["seccompProfilePath"]
            .as_str()
            .and_then(|path| std::fs::read(path).ok()),
    };
    let absent = || Error::failed(format!("podman has no file with its seccomp filter\nInstall {}.", known[1]));
    let mut filter: Value = serde_json::from_slice(&text.ok_or_else(absent)?)?;
    let rules = filter.get_mut("syscalls").and_then(Value::as_array_mut).ok_or_else(absent)?;
    for names in rules.iter_mut().filter_map(|rule| rule.get_mut("names")?.as_array_mut()) {
        names.retain(|name| !TAKEN_OUT.iter().any(|own| name == own));
    }
    let without = |name: &str, flags: CloneFlags| {
        let test =
            json!({"index": 0, "value": flags.bits().cast_unsigned(), "valueTwo": 0, "op": "SCMP_CMP_MASKED_EQ"});
        json!({"names": [name], "action": "SCMP_ACT_ALLOW", "args": [test]})
    };
    // A browser's sandbox needs these.
    let harmless = CloneFlags::CLONE_NEWUSER | CloneFlags::CLONE_NEWPID | CloneFlags::CLONE_NEWNET;
    let unshared = harmless | CloneFlags::CLONE_FILES | CloneFlags::CLONE_FS;
    rules.push(without("clone", CloneFlags::CLONE_NEWNS));
    rules.push(without("unshare", CloneFlags::from_bits_retain(!unshared.bits())));
    rules.push(json!({"names": ["clone3"], "action": "SCMP_ACT_ERRNO", "errnoRet": ENOSYS}));
    Ok(filter)
}
