//! The session's end of the control socket: it accepts its owner's calls, records each, and carries it out.
//!
//! Each connection has a thread, so a slow client holds up nothing else. `dispatch` lists the calls.

mod attach;
mod background;
mod events;
mod exec;
mod files;
mod orders;
mod relay;
mod review;
mod server;
mod state;
mod timeline;

pub use self::background::{Background, Detached, last_screen};
pub use self::server::{ControlServer, Owner};
pub use self::state::{FailedCommand, FailureExplainer, SessionHandles};
