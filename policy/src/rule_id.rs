//! The names under which decisions are reported and logged.

use std::cmp::Ordering;
use std::fmt::{self, Display};

use serde::{Deserialize, Serialize};

macro_rules! rule_ids {
    (
        in_cedar { $($rule:ident = $rule_id:literal,)* }
        in_code { $($(#[$doc:meta])* $other:ident = $other_id:literal,)* }
    ) => {
        /// What made a decision. It is written as its id, such as `force-push`.
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        #[serde(from = "String", into = "String")]
        pub enum RuleId {
            $($rule,)*
            $($(#[$doc])* $other,)*
            /// A user's or a team's rule, or an id in a log that another version wrote. Make it with `from`.
            Custom(String),
        }

        impl RuleId {
            /// The rules of `rules/default.cedar`, in their order there.
            pub const BUILT_IN: &[Self] = &[$(Self::$rule),*];

            pub fn as_str(&self) -> &str {
                match self {
                    $(Self::$rule => $rule_id,)*
                    $(Self::$other => $other_id,)*
                    Self::Custom(id) => id,
                }
            }
        }

        impl From<&str> for RuleId {
            fn from(id: &str) -> Self {
                match id {
                    $($rule_id => Self::$rule,)*
                    $($other_id => Self::$other,)*
                    _ => Self::Custom(id.to_owned()),
                }
            }
        }
    };
}

rule_ids! {
    in_cedar {
        NameMismatch = "name-mismatch",
        MalformedRequest = "malformed-request",
        TooLarge = "too-large",
        OverBudget = "over-budget",
        UnlistedHost = "unlisted-host",
        PrivateAddress = "private-address",
        NotHttp = "not-http",
        NoRoute = "no-route",
        ReadOnlyHost = "read-only-host",
        CredentialNeedsTls = "credential-needs-tls",
        ForeignCredential = "foreign-credential",
        UnlistedRepository = "unlisted-repository",
        UnlistedNamespace = "unlisted-namespace",
        ProtectedBranch = "protected-branch",
        UnlistedBranch = "unlisted-branch",
        ForcePush = "force-push",
        PushedSecret = "pushed-secret",
        UnreadStatement = "unread-statement",
        ReadSecret = "read-secret",
        WriteSecret = "write-secret",
        IrreversibleInProduction = "irreversible-in-production",
        DeleteData = "delete-data",
        SealedFile = "sealed-file",
        NotSaved = "not-saved",
        DeniedCommand = "denied-command",
        HiddenWorktree = "hidden-worktree",
        ContainerLimit = "container-limit",
        UnlistedImage = "unlisted-image",
        Unsignable = "unsignable",
        UnaskedPaste = "unasked-paste",
        EditorLimit = "editor-limit",
        Deploy = "deploy",
        ChangeControls = "change-controls",
        DeleteRef = "delete-ref",
        MoveTag = "move-tag",
        AmbiguousRef = "ambiguous-ref",
        UnknownWrite = "unknown-write",
        ChangedTool = "changed-tool",
        UnknownTool = "unknown-tool",
        RiskyTool = "risky-tool",
        LostWork = "lost-work",
        PublishedCommits = "published-commits",
        Downgrade = "downgrade",
        ReviewedCommand = "reviewed-command",
        DeleteVolume = "delete-volume",
        OpenLink = "open-link",
        InSession = "in-session",
        GrantedHost = "granted-host",
    }
    in_code {
        /// Only rules in audit mode object to this call.
        Audit = "audit",
        /// A managed profile's ceiling does not reach this far.
        Ceiling = "ceiling",
        /// A reviewer approved this call.
        Approved = "approved",
        /// Stockade itself reads a target's state, for a review.
        ReadState = "read-state",
        /// The call needs review, and no proposal could be made.
        ReviewFailed = "review-failed",
        /// The session tried to decide a proposal itself.
        InsideReview = "inside-review",
        /// The AuthZEN decision point denies the call, or asks for review.
        DecisionPoint = "decision-point",
        /// The decision point gave no answer.
        DecisionPointFailed = "decision-point-failed",
        /// The team's server has not confirmed its rules in time.
        TeamRulesLapsed = "team-rules-lapsed",
        /// The rules could not be loaded or evaluated.
        RuleFailed = "rule-failed",
        /// No rule permits the call, or no rule names its finding.
        NoRule = "no-rule",
        /// A person at the team's server has paused or stopped the session.
        Stopped = "stopped",
        /// The gate has died, so the session has no network.
        GateFailed = "gate-failed",
        /// Only `stockade explain` says this: the verdict depends on what the command would destroy.
        LookFirst = "look-first",
    }
}

impl From<String> for RuleId {
    fn from(id: String) -> Self {
        id.as_str().into()
    }
}

impl From<RuleId> for String {
    fn from(id: RuleId) -> Self {
        id.as_str().to_owned()
    }
}

impl Display for RuleId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

/// Alphabetical, as reports list them.
impl Ord for RuleId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl PartialOrd for RuleId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
