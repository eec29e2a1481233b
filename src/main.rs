//! The `stockade` binary: reads the command line, and wires the crates together.

mod commands;
mod diagnostics;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};
use session::output;
use session::run::FAILED;

/// Runs a command so that it can reach only the files, hosts and resources that a profile names.
#[derive(Parser)]
#[command(name = "stockade", version)]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
}

// Deferred, so that a start describes only its own subcommand.
#[derive(Subcommand)]
#[command(defer = true)]
enum Command {
    /// Run a command in a sandbox
    Run(commands::run::Arguments),
    /// Run Claude Code in a sandbox, as you have set it up
    Claude(commands::agent::Arguments),
    /// Run Codex likewise
    Codex(commands::agent::Arguments),
    /// Run Gemini CLI likewise
    Gemini(commands::agent::Arguments),
    /// Run aider likewise
    Aider(commands::agent::Arguments),
    /// Run opencode likewise
    Opencode(commands::agent::Arguments),
    /// List the running sessions
    Ps(commands::live::Ps),
    /// Run a further command in a running session
    Exec(commands::exec::Arguments),
    /// Show a detached session in this terminal. Ctrl-\ detaches again
    Attach(commands::RunningChoice),
    /// Let a running session reach more hosts, paths or ports
    Allow(commands::allow::Allow),
    /// Take hosts, paths or ports from a running session
    Revoke(commands::allow::Revoke),
    /// Freeze a session's processes, and hold its network
    Pause(commands::RunningChoice),
    /// Let a paused session go on
    Resume(commands::RunningChoice),
    /// End a running session, and wait until its log is signed
    Stop(commands::RunningChoice),
    /// Print a running session's records as they happen, one JSON object a line
    Events(commands::live::Events),
    /// Run an MCP server in a sandbox, and judge each call to its tools
    Mcp(commands::mcp::Arguments),
    /// Set this repository up: its toolchains, your logins, your .env and your signing
    Init(commands::init::Arguments),
    /// Show what this repository's stockade.toml grants, and let it count
    Trust(commands::trust::Arguments),
    /// Run a command in a sandbox, and print the grants that it lacked
    Learn(commands::run::SessionOptions),
    /// Say whether a request, a path or a command would be allowed, and why
    Explain(commands::explain::Arguments),
    /// Try each layer on this machine, and say how to mend any that fails
    Doctor(commands::doctor::Arguments),
    /// List, show, check and compare profiles
    #[command(subcommand)]
    Profile(commands::profile::Arguments),
    /// Try a policy before it ships: on expected verdicts, or on recorded sessions
    #[command(subcommand)]
    Policy(commands::policy::Arguments),
    /// Manage this machine's OpenID Connect issuer, and have services trust an identity
    #[command(subcommand)]
    Identity(commands::identity::Arguments),
    /// Decide the calls that wait for a person
    Review(commands::review::Arguments),
    /// Run a team's service: one inbox, one policy and one identity for sessions anywhere
    Serve(commands::serve::Arguments),
    /// Log this machine in to a team's server, by way of a browser
    Login(commands::login::Arguments),
    /// End that login
    Logout(commands::login::Arguments),
    /// Send the logs that a team's server still lacks
    Upload(commands::upload::Arguments),
    /// Show a session's checkpoints: when, which command, and which files
    Timeline(commands::timeline::Arguments),
    /// Mark this moment of a running session, to come back to it
    Checkpoint(commands::timeline::Checkpoint),
    /// Show what a session changed in the workspace
    Diff(commands::diff::Arguments),
    /// Take back a session, or its last minutes. This too can be undone
    Undo(commands::undo::Arguments),
    /// Bring a staged session's changes into the workspace
    Apply(commands::apply::Arguments),
    /// Drop a staged session's changes
    Discard(commands::apply::Discard),
    /// Free the space that journals, logs and private homes take
    Prune(commands::prune::Arguments),
    /// Summarise what sessions were refused or had to ask about
    Report(commands::report::Arguments),
    /// List the recorded sessions
    Sessions(commands::sessions::Arguments),
    /// Show what a session did, and what was decided
    Log(commands::log::Arguments),
    /// Check that a session's log is whole and unchanged
    Verify(commands::verify::Arguments),
    /// Print the script that completes these commands in a shell
    Completions { shell: clap_complete::Shell },
    #[command(hide = true)]
    Manual { folder: PathBuf },
    #[command(hide = true, subcommand)]
    Contained(commands::contained::Arguments),
    #[command(hide = true, name = workspace::GIT_READER_COMMAND)]
    GitReader,
    #[command(hide = true, name = session::gate_process::GATE_COMMAND)]
    Gate,
    #[command(hide = true, name = runtime::OPEN_TREE_COMMAND)]
    OpenTree,
    #[command(hide = true, name = containers::JANITOR_COMMAND)]
    Janitor,
}

fn main() -> ExitCode {
    if let Some(status) = session::desk::run_if_asked() {
        return status.into();
    }
    runtime::use_built_in_name_services();
    let command = match CommandLine::try_parse() {
        Ok(line) => line.command,
        Err(usage) => {
            let _ = usage.print();
            return ExitCode::from(if usage.use_stderr() { FAILED } else { 0 });
        }
    };
    let status = diagnostics::enable().and_then(|()| dispatch(command));
    ExitCode::from(status.unwrap_or_else(|error| {
        // Whoever closed the pipe, such as `head`, has all that it wanted.
        if error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == std::io::ErrorKind::BrokenPipe) {
            return 0;
        }
        output::say(&format!("{error:#}"));
        FAILED
    }))
}

fn dispatch(command: Command) -> anyhow::Result<u8> {
    match command {
        Command::Run(arguments) => commands::run::run(arguments),
        Command::Ps(arguments) => commands::live::ps(&arguments).map(|()| 0),
        Command::Exec(arguments) => commands::exec::run(arguments),
        Command::Attach(session) => commands::attach::run(&session),
        Command::Allow(arguments) => commands::allow::allow(arguments).map(|()| 0),
        Command::Revoke(arguments) => commands::allow::revoke(arguments).map(|()| 0),
        Command::Pause(session) => commands::live::pause(&session).map(|()| 0),
        Command::Resume(session) => commands::live::resume(&session).map(|()| 0),
        Command::Stop(session) => commands::live::stop(&session).map(|()| 0),
        Command::Events(arguments) => commands::live::events(&arguments).map(|()| 0),
        Command::Mcp(arguments) => commands::mcp::run(arguments),
        Command::Init(arguments) => commands::init::run(&arguments),
        Command::Claude(arguments) => commands::agent::run("claude", arguments),
        Command::Codex(arguments) => commands::agent::run("codex", arguments),
        Command::Gemini(arguments) => commands::agent::run("gemini", arguments),
        Command::Aider(arguments) => commands::agent::run("aider", arguments),
        Command::Opencode(arguments) => commands::agent::run("opencode", arguments),
        Command::Trust(arguments) => commands::trust::run(&arguments),
        Command::Learn(arguments) => commands::learn::run(arguments).map(|()| 0),
        Command::Explain(arguments) => commands::explain::run(&arguments),
        Command::Doctor(arguments) => commands::doctor::run(&arguments),
        Command::Profile(arguments) => commands::profile::run(arguments),
        Command::Policy(arguments) => commands::policy::run(arguments),
        Command::Identity(arguments) => commands::identity::run(arguments).map(|()| 0),
        Command::Review(arguments) => commands::review::run(arguments),
        Command::Serve(arguments) => commands::serve::run(arguments).map(|()| 0),
        Command::Login(arguments) => commands::login::log_in(arguments).map(|()| 0),
        Command::Logout(arguments) => commands::login::log_out(arguments).map(|()| 0),
        Command::Upload(arguments) => commands::upload::run(&arguments),
        Command::Timeline(arguments) => commands::timeline::run(&arguments).map(|()| 0),
        Command::Checkpoint(arguments) => commands::timeline::checkpoint(arguments).map(|()| 0),
        Command::Diff(arguments) => commands::diff::run(&arguments).map(|()| 0),
        Command::Undo(arguments) => commands::undo::run(&arguments),
        Command::Apply(arguments) => commands::apply::run(&arguments),
        Command::Discard(arguments) => commands::apply::discard(&arguments),
        Command::Prune(arguments) => commands::prune::run(&arguments),
        Command::Report(arguments) => commands::report::run(arguments).map(|()| 0),
        Command::Sessions(arguments) => commands::sessions::run(&arguments).map(|()| 0),
        Command::Log(arguments) => commands::log::run(&arguments).map(|()| 0),
        Command::Verify(arguments) => commands::verify::run(&arguments),
        Command::Completions { shell } => commands::manual::completions(shell, CommandLine::command()).map(|()| 0),
        Command::Manual { folder } => commands::manual::pages(&folder, CommandLine::command()).map(|()| 0),
        Command::Gate => session::gate_process::serve_as_gate().map(|()| 0),
        Command::OpenTree => runtime::serve_open_tree().map(|()| 0).map_err(Into::into),
        Command::GitReader => workspace::serve_as_git_reader().map(|()| 0).map_err(Into::into),
        Command::Contained(arguments) => commands::contained::run(&arguments),
        Command::Janitor => containers::serve_as_janitor().map(|()| 0).map_err(Into::into),
    }
}
