//! The `[review]` table: what is asked about, for how long, and who may answer.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use schemars::JsonSchema;
use serde::Deserialize;

use crate::error::{BoxError, KeyCheck, invalid, require};
use crate::{Environment, ResourceKind, SecretSource, Span, Verb};

const MAX_SPAN: Duration = Duration::from_hours(365 * 24);

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table")]
pub struct Review {
    /// How long a call is held for a decision. By default `5m`, or `0s` with no terminal, no [server] and no `sdk` reviewer.
    wait: Option<Span>,
    /// Built-in rules that ask instead of denying: `unlisted-host`, `read-only-host`, `no-route`, `read-secret`,
    /// `force-push`, `delete-data`, `unread-statement`, `unlisted-namespace`.
    pub ask: Vec<String>,
    /// How long a proposal waits before it expires. By default `24h`.
    pending_for: Option<Span>,
    /// How long an approval can be used. By default `1h`, and `7d` for an edit of guarded files.
    approved_for: Option<Span>,
    /// How long a payload is kept after its proposal has ended. By default `7d`.
    keep_for: Option<Span>,
    /// How long an approved call may take to be answered, before its outcome is unknown. By default `2m`.
    timeout: Option<Span>,
    /// By name. A name that is not here is that of a user of this machine.
    pub reviewers: BTreeMap<String, ReviewerSettings>,
    /// Who may approve what. The first entry that matches counts. With none, the session's owner decides.
    pub authority: Vec<AuthorityEntry>,
}

#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default, expecting = "a table with `user`, `key` or `command`")]
#[schemars(rename = "Reviewer")]
pub struct ReviewerSettings {
    /// This person's login on this machine.
    pub user: Option<String>,
    /// This person's login on the forge, whose approval gate vouches for it in CI.
    pub forge: Option<String>,
    /// This person's public SSH key, as its `.pub` file has it.
    key: Option<String>,
    /// An automatic reviewer: a program that reads a proposal and prints a decision.
    pub command: Option<Vec<String>>,
    /// An automatic reviewer that decides through the control socket, as with an SDK.
    pub sdk: bool,
    /// How long that program may take. By default `1m`.
    timeout: Option<Span>,
}

#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `reviewers`")]
#[schemars(rename = "Authority")]
pub struct AuthorityEntry {
    pub reviewers: Vec<String>,
    /// By default, any.
    pub verbs: Option<Vec<Verb>>,
    /// By default, any.
    pub kinds: Option<Vec<ResourceKind>>,
    /// By default, any.
    pub environments: Option<Vec<Environment>>,
    /// How many different people must approve. By default 1.
    approvals: Option<usize>,
    /// Whoever started the session may not.
    #[serde(default)]
    pub independent: bool,
}

fn or(span: Option<Span>, minutes: u64) -> Duration {
    span.map_or(Duration::from_mins(minutes), |span| span.0)
}

impl Review {
    /// The built-in denials that a person may be asked about instead.
    pub const ASKABLE: [&str; 8] = [
        "unlisted-host",
        "read-only-host",
        "no-route",
        "read-secret",
        "force-push",
        "delete-data",
        "unread-statement",
        "unlisted-namespace",
    ];

    pub fn wait(&self, is_attended: bool) -> Duration {
        let has_client = self.reviewers.values().any(|reviewer| reviewer.sdk);
        or(self.wait, if is_attended || has_client { 5 } else { 0 })
    }

    pub fn pending_for(&self) -> Duration {
        or(self.pending_for, 24 * 60)
    }

    pub fn approved_for(&self) -> Duration {
        or(self.approved_for, 60)
    }

    pub fn edit_approved_for(&self) -> Duration {
        or(self.approved_for, 7 * 24 * 60)
    }

    pub fn keep_for(&self) -> Duration {
        or(self.keep_for, 7 * 24 * 60)
    }

    pub fn timeout(&self) -> Duration {
        or(self.timeout, 2)
    }

    pub fn is_automatic(&self, name: &str) -> bool {
        self.reviewers.get(name).is_some_and(ReviewerSettings::is_automatic)
    }

    pub(crate) fn check(&self) -> KeyCheck {
        require(
            self.ask.iter().all(|rule| Self::ASKABLE.contains(&rule.as_str())),
            "ask",
            ReviewSettingsError::NotAskable,
        )?;
        for (key, span, may_be_zero) in [
            ("wait", self.wait(true), true),
            ("pending_for", self.pending_for(), false),
            ("approved_for", self.approved_for(), false),
            ("keep_for", self.keep_for(), true),
            ("timeout", self.timeout(), false),
        ] {
            require(span <= MAX_SPAN && (may_be_zero || !span.is_zero()), key, ReviewSettingsError::TimeOutOfRange)?;
        }
        let mut users = BTreeSet::new();
        let mut keys = BTreeSet::new();
        let mut logins = BTreeSet::new();
        for (name, reviewer) in &self.reviewers {
            reviewer.check().map_err(|error| {
                invalid("reviewers", ReviewSettingsError::Reviewer { name: name.clone(), problem: error.problem })
            })?;
            let is_another =
                reviewer.user.iter().all(|user| users.insert(user) && (user == name || !self.is_named(user)))
                    && reviewer.key().is_none_or(|key| keys.insert(key))
                    && reviewer.forge.iter().all(|login| logins.insert(login.to_lowercase()));
            require(is_another, "reviewers", ReviewSettingsError::DuplicateReviewer { name: name.clone() })?;
        }
        self.authority.iter().try_for_each(|authority| authority.check(self))
    }

    /// Whether an entry of `authority` means the user of this name.
    fn is_named(&self, user: &str) -> bool {
        !self.reviewers.contains_key(user)
            && self.authority.iter().any(|entry| entry.reviewers.iter().any(|name| name == user))
    }
}

impl ReviewerSettings {
    /// Its type and its Base64, with no comment.
    pub fn key(&self) -> Option<String> {
        Some(self.key.as_ref()?.split_whitespace().take(2).collect::<Vec<_>>().join(" "))
    }

    pub fn is_automatic(&self) -> bool {
        self.command.is_some() || self.sdk
    }

    pub fn timeout(&self) -> Duration {
        or(self.timeout, 1)
    }

    fn check(&self) -> KeyCheck {
        let is_person = self.user.is_some() || self.key.is_some() || self.forge.is_some();
        let kinds = [is_person, self.command.is_some(), self.sdk];
        require(kinds.into_iter().filter(|is| *is).count() == 1, "", ReviewSettingsError::PersonOrProgram)?;
        let is_key =
            |key: String| ["ssh-", "ecdsa-", "sk-"].iter().any(|kind| key.starts_with(kind)) && key.contains(" AAAA");
        require(self.key().is_none_or(is_key), "", ReviewSettingsError::PublicKey)?;
        self.command.clone().map_or(Ok(()), |words| SecretSource::Command(words).check())
    }
}

impl AuthorityEntry {
    pub fn approvals(&self) -> usize {
        self.approvals.unwrap_or(1)
    }

    fn check(&self, review: &Review) -> KeyCheck {
        let names: BTreeSet<_> = self.reviewers.iter().collect();
        require(
            (1..=names.len()).contains(&self.approvals()),
            "authority",
            ReviewSettingsError::TooFewReviewers { approvals: self.approvals(), reviewers: names.len() },
        )?;
        require(
            self.approvals() == 1 || !names.iter().any(|name| review.is_automatic(name)),
            "authority",
            ReviewSettingsError::AutomaticAmongPeople,
        )?;
        let lengths = [
            self.verbs.as_ref().map(Vec::len),
            self.kinds.as_ref().map(Vec::len),
            self.environments.as_ref().map(Vec::len),
        ];
        require(!lengths.contains(&Some(0)), "authority", ReviewSettingsError::EmptyList)
    }
}

#[derive(Debug, thiserror::Error)]
enum ReviewSettingsError {
    #[error("the reviewer `{name}`: {problem}")]
    Reviewer { name: String, problem: BoxError },
    #[error("no other rule can be made to ask\nName any of: {}.", Review::ASKABLE.join(", "))]
    NotAskable,
    #[error("this time is out of range\nChoose one from a second to a year.")]
    TimeOutOfRange,
    #[error("`{name}` has the user, key or login of another reviewer, and would count twice\nKeep one name.")]
    DuplicateReviewer { name: String },
    #[error("it is a person or a program\nGive `user`, `key` or `forge`, or else `command`, or else `sdk = true`.")]
    PersonOrProgram,
    #[error("this is not a public SSH key\nPaste the line from its .pub file.")]
    PublicKey,
    #[error("{approvals} approvals cannot come from {reviewers} reviewers\nName more, or ask for fewer.")]
    TooFewReviewers { approvals: usize, reviewers: usize },
    #[error("an automatic reviewer cannot be one of several people\nGive it an entry of its own.")]
    AutomaticAmongPeople,
    #[error("an empty list matches nothing\nTo match anything, leave it out.")]
    EmptyList,
}
