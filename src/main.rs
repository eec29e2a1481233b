//! The `stockade` binary: reads the command line, and wires the crates together.

mod commands;
mod diagnostics;
mod help;
mod reference;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind;
use clap::{CommandFactory, Parser, Subcommand};
use session::output;
use session::run::FAILED;

/// Stockade runs a command in a sandbox, where it can reach only the files and hosts that a profile allows.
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
    /// Run Claude Code in a sandbox, with your own settings
    Claude(commands::agent::Arguments),
    /// Run Codex in a sandbox, with your own settings
    Codex(commands::agent::Arguments),
    /// Run Gemini CLI in a sandbox, with your own settings
    Gemini(commands::agent::Arguments),
    /// Run aider in a sandbox
    Aider(commands::agent::Arguments),
    /// Run opencode in a sandbox, with your own settings
    Opencode(commands::agent::Arguments),
    /// List the running sessions
    Ps(commands::live::Ps),
    /// Run another command, or a shell, in a running session
    Exec(commands::exec::Arguments),
    /// Connect this terminal to a session in the background. Ctrl-\ detaches again
    Attach(commands::RunningChoice),
    /// Let a running session reach more hosts, paths or ports
    Allow(commands::allow::Allow),
    /// Take hosts, paths or ports away from a running session
    Revoke(commands::allow::Revoke),
    /// Freeze a session's processes and its network traffic
    Pause(commands::RunningChoice),
    /// Let a paused session continue
    Resume(commands::RunningChoice),
    /// End a running session, and wait until its log is signed
    Stop(commands::RunningChoice),
    /// Stream a running session's records, one JSON object per line
    Events(commands::live::Events),
    /// Run an MCP server in a sandbox, and check each tool call against the rules
    Mcp(commands::mcp::Arguments),
    /// Set up this repository: find its toolchains, your logins, .env and signing key
    Init(commands::init::Arguments),
    /// Show what this repository's stockade.toml grants, and accept it
    Trust(commands::trust::Arguments),
    /// Run a command in a sandbox, and print what its profile would need to allow
    Learn(commands::run::SessionOptions),
    /// Say whether a request, a path or a command would be allowed, and why
    Explain(commands::explain::Arguments),
    /// Check that Stockade works on this machine, and say how to fix what does not
    Doctor(commands::doctor::Arguments),
    /// List, show, check and compare profiles
    #[command(subcommand)]
    Profile(commands::profile::Arguments),
    /// Test a policy against expected verdicts or recorded sessions
    #[command(subcommand)]
    Policy(commands::policy::Arguments),
    /// Manage the OpenID Connect identity with which sessions log in to services
    #[command(subcommand)]
    Identity(commands::identity::Arguments),
    /// Approve or reject the actions that are waiting for a person
    Review(commands::review::Arguments),
    /// Run a team's server, which gives sessions one review inbox, policy and identity
    Serve(commands::serve::Arguments),
    /// Log in to a team's server, through a browser
    Login(commands::login::Arguments),
    /// Log out of a team's server
    Logout(commands::login::Arguments),
    /// Send the logs that a team's server or collector has not received yet
    Upload(commands::upload::Arguments),
    /// List a session's checkpoints, each with its time, commands and changed files
    Timeline(commands::timeline::Arguments),
    /// Add a checkpoint to a running session, so that you can undo back to it
    Checkpoint(commands::timeline::Checkpoint),
    /// Show what a session changed in the workspace
    Diff(commands::diff::Arguments),
    /// Undo all or some of a session's changes. An undo can itself be undone
    Undo(commands::undo::Arguments),
    /// Copy the changes of a `run --staged` session into the workspace
    Apply(commands::apply::Arguments),
    /// Throw away the changes of a `run --staged` session
    Discard(commands::apply::Discard),
    /// Free disk space by removing old undo journals, logs and private homes
    Prune(commands::prune::Arguments),
    /// Summarise what sessions were refused or had to ask about
    Report(commands::report::Arguments),
    /// List the recorded sessions
    Sessions(commands::sessions::Arguments),
    /// Show what a session did, and what was allowed or refused
    Log(commands::log::Arguments),
    /// Check that a session's log is complete and has not been changed
    Verify(commands::verify::Arguments),
    /// Print a script that gives your shell tab completion for Stockade
    Completions {
        /// The shell to write the script for
        shell: clap_complete::Shell,
    },
    #[command(hide = true)]
    Manual { folder: PathBuf },
    #[command(hide = true)]
    Reference { folder: PathBuf },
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
    if cfg!(target_feature = "crt-static") {
        runtime::use_built_in_name_services();
    }
    let command = match CommandLine::try_parse().map_err(with_grouped_help) {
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

/// The groups are built only once help has been asked for, so that no start pays for them.
fn with_grouped_help(usage: clap::Error) -> clap::Error {
    if !matches!(usage.kind(), ErrorKind::DisplayHelp | ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand) {
        return usage;
    }
    help::with_groups(CommandLine::command()).try_get_matches().err().unwrap_or(usage)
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
        Command::Reference { folder } => reference::write(&folder, CommandLine::command()).map(|()| 0),
        Command::Gate => session::gate_process::serve_as_gate().map(|()| 0),
        Command::OpenTree => runtime::serve_open_tree().map(|()| 0).map_err(Into::into),
        Command::GitReader => workspace::serve_as_git_reader().map(|()| 0).map_err(Into::into),
        Command::Contained(arguments) => commands::contained::run(&arguments),
        Command::Janitor => containers::serve_as_janitor().map(|()| 0).map_err(Into::into),
    }
}
