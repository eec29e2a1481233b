//! Answers one call of the Docker API. Each is an action that the rules decide and the log has, before any effect.

mod build;
mod commands;
mod containers;
mod describe;
mod exchange;
mod filters;
mod images;
mod networks;
mod registries;
mod system;
mod triggers;
mod volumes;

use std::os::unix::net::UnixStream;
use std::sync::Arc;

use ipc::EngineCall;
use policy::docker::{Endpoint, Handler, Handling};
use serde_json::json;

use self::exchange::{Exchange, Reply};
use crate::Containers;
use crate::error::{Error, Result};

impl broker::EngineService for Containers {
    fn answer(self: Arc<Self>, call: EngineCall, client: UnixStream) {
        let found = Endpoint::of(&call.method, &call.path);
        let (endpoint, name) = found.unzip();
        let exchange = Exchange::new(&self, &call, endpoint, name.unwrap_or_default(), &client);
        let reply = exchange.handle().unwrap_or_else(|error| {
            let error = exchange.record_refusal(error);
            Reply::Json(error.status(), json!({"message": error.to_string()}))
        });
        // The client may have gone.
        let _ = exchange.send(reply);
    }

    fn hosts_changed(&self) {
        self.follow_hosts();
    }

    fn pause(&self) {
        self.pause_all();
    }

    fn resume(&self) {
        self.resume_all();
    }
}

impl Exchange<'_> {
    fn handle(&self) -> Result<Reply> {
        use Handler::*;
        if self.containers.state().is_finished {
            return Err(Error::failed("the session has ended"));
        }
        let handler = match self.endpoint.map(|endpoint| &endpoint.handling) {
            None => {
                return Err(Error::refused(
                    "Stockade does not know this call. Ask the user to make it outside the session.",
                ));
            }
            Some(Handling::Refused(remedy)) => return Err(Error::refused(*remedy)),
            Some(Handling::Allowed(parameters)) => return self.pass_on(parameters),
            Some(Handling::Rewritten(handler)) => *handler,
        };
        // These are judged by what they hold, and so ask for their permit themselves.
        if ![
            CreateContainer,
            CreateExec,
            Pull,
            Push,
            Build,
            CreateVolume,
            RemoveVolume,
            RemoveImage,
            CreateNetwork,
            Connect,
        ]
        .contains(&handler)
        {
            self.permit()?;
        }
        match handler {
            Ping => Ok(system::ping()),
            Version => self.version(),
            Info => self.info(),
            Events => self.events(),
            ListContainers => self.list_containers(),
            CreateContainer => self.create_container(),
            InspectContainer => self.inspect_container(),
            StartContainer => self.start_container(),
            StopContainer => self.stop_container(),
            RestartContainer => self.restart_container(),
            WaitForContainer => self.wait_for_container(),
            RenameContainer => self.rename_container(),
            RemoveContainer => self.remove_container(),
            PruneContainers => self.prune_containers(),
            CreateExec => self.create_command(),
            StartExec => self.start_command(),
            InspectExec => self.inspect_command(),
            ListImages => self.list_images(),
            InspectImage => self.inspect_image(),
            ImageHistory => self.image_history(),
            TagImage => self.tag_image(),
            RemoveImage => self.remove_image(),
            // The session's own go at its end.
            PruneImages => Ok(Reply::ok(json!({"ImagesDeleted": [], "CachesDeleted": [], "SpaceReclaimed": 0}))),
            Pull => self.pull(),
            Push => self.push(),
            Build => self.build(),
            ListVolumes => self.list_volumes(),
            CreateVolume => self.create_volume(),
            InspectVolume => self.inspect_volume(),
            RemoveVolume => self.remove_volume(self.name).map(|()| Reply::Empty(204)),
            PruneVolumes => self.prune_volumes(),
            ListNetworks => self.list_networks(),
            CreateNetwork => self.create_network(),
            InspectNetwork => self.inspect_network(),
            RemoveNetwork => self.remove_network(),
            PruneNetworks => self.prune_networks(),
            Connect => self.connect(),
            Disconnect => self.disconnect(),
        }
    }

    /// For a call about one container or command that needs no more than its id.
    fn pass_on(&self, parameters: &[&str]) -> Result<Reply> {
        let is_a_command = self.endpoint.is_some_and(|endpoint| endpoint.route.contains("/exec/"));
        let id = if is_a_command { self.command()?.0 } else { self.container()?.id };
        self.permit()?;
        let request = self.repeated(&id, parameters)?;
        let request = match self.endpoint.is_some_and(Endpoint::takes_an_archive) {
            true => {
                let (archive, length) = self.archive()?;
                request.body("application/x-tar", length, archive)
            }
            false => request,
        };
        Ok(Reply::Stream(request.send()?))
    }
}
