//! What a program inside asks of the desk. Each connection carries one request and its reply, in JSON.

use ipc::Base64;
use serde::{Deserialize, Serialize};

/// It names the socket.
pub const SOCKET_VARIABLE: &str = "STOCKADE_DESK";
pub const SIGNER: &str = "stockade-sign";
pub const OPENER: &str = "xdg-open";
pub const CLIPBOARD_READERS: [&str; 2] = ["xclip", "wl-paste"];

#[derive(Serialize, Deserialize)]
pub enum DeskRequest {
    Sign(Base64),
    /// The types of image that the clipboard holds, one a line.
    ListImages,
    /// Of this type.
    ReadImage(String),
    Open(String),
}

#[derive(Serialize, Deserialize)]
pub enum DeskReply {
    Done(Base64),
    /// It is fit for a terminal.
    Refused(String),
}
