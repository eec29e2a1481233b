//! Removes what a session has made. That happens at its end; or, if it is killed, in a process that waits for just that;
//! or, if that is killed too, at the next start.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Mutex;

use net::lock;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{EngineClient, EngineReply, SESSION_LABEL};
use crate::Settings;
use crate::error::{Result, UnlessMissing};

pub const JANITOR_COMMAND: &str = "container-janitor";
/// A file with this before a session's id names its engine, and is locked for as long as that session runs.
const MARK: &str = "engine-";
const ATTEMPTS: usize = 5;

pub struct Janitor {
    task: Task,
    process: Mutex<Child>,
    _mark: File,
}

#[derive(Serialize, Deserialize)]
struct Task {
    client: EngineClient,
    session: String,
    mark: PathBuf,
}

impl Janitor {
    /// `identity` tells this engine from another of the user's.
    pub fn start(client: &EngineClient, identity: &str, settings: &Settings) -> Result<Self> {
        let is_here = |(_, mark): &(String, PathBuf)| fs::read_to_string(mark).is_ok_and(|own| own == identity);
        for (session, mark) in abandoned(&settings.shared_folder).filter(is_here) {
            // If this fails, the mark stays for the next start.
            let _ = Task { client: client.clone(), session, mark }.carry_out();
        }
        let mark = settings.shared_folder.join(format!("{MARK}{}", settings.session));
        let draft = tempfile::NamedTempFile::new_in(&settings.shared_folder)?;
        draft.as_file().lock()?;
        draft.as_file().write_all(identity.as_bytes())?;
        let _mark = draft.persist(&mark).map_err(io::Error::from)?;
        let task = Task { client: client.clone(), session: settings.session.clone(), mark };
        let mut command = Command::new("/proc/self/exe");
        command.arg0("stockade").arg(JANITOR_COMMAND).env_clear().current_dir("/").process_group(0);
        let mut process = command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        process.stdin.as_mut().map_or(Ok(()), |input| input.write_all(&serde_json::to_vec(&task)?))?;
        Ok(Self { task, process: process.into(), _mark })
    }

    pub fn finish(&self) -> Result<()> {
        let removed = self.task.carry_out();
        let mut process = lock(&self.process);
        process.kill().and_then(|()| process.wait())?;
        removed
    }
}

/// All that the hidden subcommand does. Its standard input ends when the supervisor does.
pub fn serve_as_janitor() -> io::Result<()> {
    let mut input = io::stdin().lock();
    let task = Task::deserialize(&mut serde_json::Deserializer::from_reader(&mut input))?;
    let _presence = stay_present(&task.client);
    input.read_to_end(&mut Vec::new())?;
    task.carry_out().map_err(io::Error::other)
}

/// A stream that never has a message.
pub fn stay_present(client: &EngineClient) -> Result<EngineReply> {
    client.get("/events").with_label(SESSION_LABEL, "none").send()
}

pub fn has_leftovers(folder: &Path) -> bool {
    abandoned(folder).next().is_some()
}

fn abandoned(folder: &Path) -> impl Iterator<Item = (String, PathBuf)> {
    fs::read_dir(folder).into_iter().flatten().flatten().filter_map(|entry| {
        let session = entry.file_name().to_str()?.strip_prefix(MARK)?.to_owned();
        File::open(entry.path()).ok()?.try_lock().is_ok().then(|| (session, entry.path()))
    })
}

impl Task {
    fn carry_out(&self) -> Result<()> {
        let mut outcome = Ok(());
        // A container may be in the middle of its creation or its own removal, and an image may have to wait for its child.
        for _ in 0..ATTEMPTS {
            outcome = self.remove_all();
            if outcome.is_ok() {
                return Ok(fs::remove_file(&self.mark)?);
            }
            std::thread::sleep(std::time::Duration::from_millis(200));
        }
        outcome
    }

    fn remove_all(&self) -> Result<()> {
        let Self { client, session, .. } = self;
        let listed = |path: &str, list: &str, key: &str| {
            let mut request = client.get(path).with_label(SESSION_LABEL, session);
            if path.starts_with("/containers") {
                request = request.with("all", "1");
            }
            let reply = request.read()?;
            let entries = reply.pointer(list).and_then(Value::as_array).into_iter().flatten();
            // An engine that ignored the filter would list the user's own.
            let own = entries.filter(|entry| entry["Labels"][SESSION_LABEL] == session.as_str());
            let names =
                own.flat_map(|entry| entry[key].as_array().map_or(std::slice::from_ref(&entry[key]), Vec::as_slice));
            Result::<_>::Ok(Vec::from_iter(names.filter_map(|name| Some(name.as_str()?.to_owned()))))
        };
        let remove_container = |id: &String| {
            // Podman would wait for it to stop. This fails if it has.
            let _ = client.post(&format!("/containers/{id}/kill")).send();
            client
                .delete(&format!("/containers/{id}"))
                .with("force", "1")
                .with("v", "1")
                .send()
                .unless_missing()
                .map(drop)
        };
        let ids = listed("/containers/json", "", "Id")?;
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(
                ids.iter().map(|id| std::thread::Builder::new().spawn_scoped(scope, || remove_container(id))),
            );
            threads.into_iter().try_for_each(|thread| thread?.join().unwrap_or(Ok(())))
        })?;
        for name in listed("/volumes", "/Volumes", "Name")? {
            client.delete(&format!("/volumes/{name}")).send().unless_missing()?;
        }
        let remove_image = |id: &String| client.delete(&format!("/images/{id}")).send().unless_missing().map(drop);
        // A push that was cut short leaves a second tag, which would keep the image.
        let tags = listed("/images/json", "", "RepoTags")?;
        tags.iter().filter(|tag| !tag.starts_with('<')).for_each(|tag| drop(remove_image(tag)));
        listed("/images/json", "", "Id")?.iter().map(remove_image).fold(Ok(()), Result::and)
    }
}
