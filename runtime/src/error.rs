//! A failed step of the launch: which one, on what, why, and what to do about it.

use std::fmt::{self, Display};
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub struct Error {
    pub step: Step,
    path: Option<String>,
    cause: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Step {
    CheckStreams,
    CreateNamespaces,
    StartContainer,
    KeepOvermount,
    MapUser,
    RaiseLoopback,
    CloseDescriptors,
    OpenGrant,
    MapOwner,
    Mount,
    MountProc,
    Stage,
    Overmount,
    EnterRoot,
    OpenTerminal,
    EnterDirectory,
    DropCapabilities,
    Landlock,
    Seccomp,
    Supervise,
    KeepInit,
}

const USER_NAMESPACE_ADVICE: &str = "Stockade needs unprivileged user namespaces. Where they cannot be had, as in most \
    containers, choose the weaker --isolation landlock. Otherwise check that the sysctl \
    user.max_user_namespaces is above 0, and that no container or other sandbox around this one forbids them. \
    On Ubuntu 24.04 and later, allow this one binary: as root, save these lines as /etc/apparmor.d/stockade and run \
    `apparmor_parser -r /etc/apparmor.d/stockade`:";

impl Step {
    fn task(self) -> &'static str {
        match self {
            Step::CheckStreams => "hand over standard input, output and error",
            Step::CreateNamespaces => "create the namespaces",
            Step::StartContainer => "start the container",
            Step::KeepOvermount => "keep the mask or seal on",
            Step::MapUser => "map the user into the user namespace",
            Step::RaiseLoopback => "set up the loopback network",
            Step::CloseDescriptors => "close inherited descriptors",
            Step::OpenGrant => "open",
            Step::MapOwner => "give an unprivileged user the use of root's",
            Step::Mount => "mount",
            Step::MountProc => "mount a fresh /proc",
            Step::Stage => "lay an overlay over",
            Step::Overmount => "mask or seal",
            Step::EnterRoot => "enter the new root",
            Step::OpenTerminal => "set up the terminal",
            Step::EnterDirectory => "enter the folder",
            Step::DropCapabilities => "drop capabilities",
            Step::Landlock => "enforce Landlock",
            Step::Seccomp => "install the seccomp filter",
            Step::Supervise => "supervise the sandbox",
            Step::KeepInit => "go on",
        }
    }

    pub fn advice(self) -> String {
        let advice = match self {
            Step::CreateNamespaces if std::env::var_os("STOCKADE_SESSION").is_some() => {
                "This is already a Stockade session, and no second sandbox can start in one. Run the command as it is."
            }
            Step::CreateNamespaces | Step::MapUser | Step::RaiseLoopback => {
                let binary = std::env::current_exe().unwrap_or_else(|_| "/path/to/stockade".into());
                return format!(
                    "{USER_NAMESPACE_ADVICE}\n  abi <abi/4.0>,\n  include <tunables/global>\n  \
                     profile stockade {binary:?} flags=(unconfined) {{\n    userns,\n  }}"
                );
            }
            Step::StartContainer => {
                "Check that the engine runs on this machine and can start this image. Podman must be 4.3 or later."
            }
            Step::KeepOvermount => {
                "The file was replaced, and a container cannot cover the new one, so the session was ended. If you did not \
                 replace it, check it. Then start another session."
            }
            Step::CheckStreams => "Use a file, a pipe or a terminal, for example by piping through `cat`.",
            Step::OpenGrant | Step::Overmount | Step::EnterDirectory => {
                "Check that the path exists and that you may open it, or take it out of the profile."
            }
            Step::MapOwner => {
                "This file system has no idmapped mounts. Run Stockade as an ordinary user, or `chown -R` the \
                 workspace and each write grant to one: the command then runs as that user. A device must be \
                 that user's, or open to all."
            }
            Step::Stage => {
                "--staged needs a workspace with no mount inside it, and Stockade's state on a local file system other \
                 than overlayfs. Set STOCKADE_HOME to such a folder, or do without --staged."
            }
            Step::MountProc => {
                "A container that hides parts of /proc forbids this. Start it with \
                 `--security-opt systempaths=unconfined`, or choose the weaker --isolation landlock."
            }
            Step::Landlock => {
                "Stockade needs Linux 5.13 or later, with `landlock` among the modules of the `lsm=` boot option."
            }
            Step::Seccomp => {
                "A process can have one seccomp listener only. Run Stockade outside any other sandbox that uses one, \
                 or choose the weaker --no-watch."
            }
            Step::KeepInit => "The kernel does that when memory runs out. `stockade diff` shows what was done so far.",
            Step::CloseDescriptors
            | Step::Mount
            | Step::EnterRoot
            | Step::OpenTerminal
            | Step::DropCapabilities
            | Step::Supervise => {
                "Stockade needs Linux 5.13 or later. Check the limits in `ulimit -a`, and whether a container or a \
                 security module forbids this step. If so, the weaker --isolation landlock may work."
            }
        };
        advice.to_owned()
    }

    pub(crate) fn failed(self, cause: impl Display) -> Error {
        Error { step: self, path: None, cause: cause.to_string() }
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot {}", self.step.task())?;
        if let Some(path) = &self.path {
            write!(f, " {path}")?;
        }
        write!(f, ": {}\n{}", self.cause, self.step.advice())
    }
}

impl std::error::Error for Error {}

pub(crate) trait During<T>: Sized {
    fn during(self, step: Step) -> Result<T, Error>;

    fn during_on(self, step: Step, path: &Path) -> Result<T, Error> {
        self.during(step).map_err(|error| Error { path: Some(path.display().to_string()), ..error })
    }
}

impl<T, E: Into<io::Error>> During<T> for Result<T, E> {
    fn during(self, step: Step) -> Result<T, Error> {
        self.map_err(|cause| step.failed(cause.into()))
    }
}
