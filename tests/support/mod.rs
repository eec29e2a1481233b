//! What the black-box tests share: a throwaway machine to run the binary on, and servers for it to reach.
//!
//! `scripts/test` sets the variables that are read here. `STOCKADE_TEST_UID` makes a test that runs as root
//! start everything as that user instead.

// Each test binary uses its own part of this.
#![allow(dead_code, unused_imports, clippy::unwrap_used, clippy::panic)]

mod daemon;
mod detached;
mod gitea;
mod gpg;
mod live;
mod machine;
mod postgres;
mod run;
mod server;
mod terminal;

pub use daemon::{Daemon, publish_identity, vault_server};
pub use detached::Detached;
pub use gitea::{Gitea, NOBODY, start_gitea, start_gitea_on_loopback};
pub use gpg::*;
pub use live::Live;
pub use machine::{Machine, binary, past_the_watch, with_clock};
pub use postgres::{DATABASE_PASSWORD, Postgres};
pub use run::{Finish, Run, wait_until};
pub use server::{Reply, Seen, Server, TestCa, free_port, reply, trickle};
pub use terminal::Terminal;
