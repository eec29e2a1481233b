//! Runs a container's health check where podman would not: it leaves that to systemd's timers.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use crate::Containers;
use crate::engine::EngineName;
use crate::state::{Container, texts};

const USUAL_INTERVAL: Duration = Duration::from_secs(30);
const LEAST_INTERVAL: Duration = Duration::from_millis(250);

impl Containers {
    /// From a new thread, until this run of the container ends.
    pub(crate) fn check_health(&self, container: &Container) {
        let has_timers = Path::new("/run/systemd/system").exists();
        let engine = self.engine.get().filter(|engine| engine.name == EngineName::Podman && !has_timers);
        let Some((engine, run)) = engine.zip(container.namespaces()) else { return };
        if texts(&container.health_check["Test"]).first().is_none_or(|kind| kind == "NONE") {
            return;
        }
        let given = container.health_check["Interval"].as_u64().filter(|nanoseconds| *nanoseconds > 0);
        let interval = given.map_or(USUAL_INTERVAL, Duration::from_nanos).max(LEAST_INTERVAL);
        let (client, run, path) =
            (engine.own_api(), Arc::clone(run), format!("/containers/{}/healthcheck", container.id));
        let _ = std::thread::Builder::new().name("health".into()).spawn(move || {
            std::thread::sleep(LEAST_INTERVAL);
            while run.is_running() {
                // Podman records the outcome.
                let _ = client.get(&path).read();
                std::thread::sleep(interval);
            }
        });
    }
}
