//! Who may decide about one action, and whether enough of them have.

use std::collections::BTreeSet;

use profiles::Review;
use serde::{Deserialize, Serialize};

use crate::Action;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Authority {
    /// Where it comes from: `owner`, `review.authority[N]`, or a team's configuration.
    pub name: String,
    pub reviewers: Vec<Reviewer>,
    pub approvals: usize,
    /// The user who started the session, if that one may not approve.
    pub excluded: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reviewer {
    pub name: String,
    /// Any of them will do.
    pub proofs: Vec<Proof>,
}

/// How a reviewer is known.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Proof {
    /// As this user of the machine.
    User(String),
    /// By a signature of this SSH key.
    Key(String),
    /// By this login, in lower case, at the approval gate of a forge.
    Forge(String),
    /// As the program that the profile gives this name.
    Automatic(String),
    /// By this identity, to a team's server.
    Team(String),
}

/// Why the holder of a proof may not approve.
#[derive(Debug, thiserror::Error)]
pub enum AdmitError {
    #[error("{holder} has no authority over this\nIt needs {1}.", holder = .0.holder())]
    NoAuthority(Proof, Box<Authority>),
    #[error("{holder} started the session, and may not approve its calls\nIt needs {1}.", holder = .0.holder())]
    OwnSession(Proof, Box<Authority>),
}

impl Proof {
    fn holder(&self) -> String {
        match self {
            Self::Forge(login) => format!("the forge's user {login}"),
            Self::User(name) => format!("the user {name}"),
            Self::Team(_) => "a reviewer at a team's server".into(),
            Self::Key(_) => "the holder of this key".into(),
            Self::Automatic(name) => format!("the automatic reviewer {name}"),
        }
    }
}

impl Authority {
    /// `None` if the profile says which people decide, and names too few for this.
    pub fn over(action: &Action, review: &Review, owner: &str) -> Option<Self> {
        let names_people =
            |entry: &profiles::AuthorityEntry| entry.reviewers.iter().any(|name| !review.is_automatic(name));
        let matching = review.authority.iter().enumerate().filter(|(_, entry)| {
            action.is_among(entry.verbs.as_deref(), entry.kinds.as_deref(), entry.environments.as_deref())
        });
        let mut entries = matching.map(|(index, entry)| Self {
            name: format!("review.authority[{index}]"),
            reviewers: entry.reviewers.iter().map(|name| Reviewer::named(name, review)).collect(),
            approvals: entry.approvals(),
            excluded: entry.independent.then(|| owner.to_owned()),
        });
        let owner = Reviewer { name: owner.to_owned(), proofs: vec![Proof::User(owner.to_owned())] };
        let owners = Self { name: "owner".into(), reviewers: vec![owner], approvals: 1, excluded: None };
        let owners = Some(owners).filter(|_| !review.authority.iter().any(names_people));
        let has_people = |authority: &Self| authority.reviewers.iter().any(|reviewer| !reviewer.is_automatic());
        let authority = match entries.next() {
            None => owners,
            Some(first) if has_people(&first) => Some(first),
            // What a program passes on goes to the people who would decide without it.
            Some(first) => Some(match entries.find(has_people).or(owners) {
                Some(people) => Self {
                    name: format!("{} or {}", first.name, people.name),
                    reviewers: [first.reviewers, people.reviewers].concat(),
                    ..people
                },
                None => first,
            }),
        };
        authority
            .filter(|authority| authority.is_met_by(authority.reviewers.iter().flat_map(|reviewer| &reviewer.proofs)))
    }

    /// The name of the reviewer who may approve with this proof.
    pub fn admit<'a>(&'a self, proof: &'a Proof) -> Result<&'a str, AdmitError> {
        // A job's owner is whoever set its gate up, and has chosen these people there.
        if let Proof::Forge(login) = proof
            && self.name == "owner"
        {
            return Ok(login);
        }
        let reviewer = self.reviewers.iter().find(|reviewer| reviewer.proofs.contains(proof));
        let reviewer = reviewer.ok_or_else(|| AdmitError::NoAuthority(proof.clone(), self.clone().into()))?;
        match &self.excluded {
            Some(owner) if reviewer.name == *owner || reviewer.proofs.contains(&Proof::User(owner.clone())) => {
                Err(AdmitError::OwnSession(proof.clone(), self.clone().into()))
            }
            _ => Ok(&reviewer.name),
        }
    }

    pub fn is_met_by<'p>(&self, proofs: impl Iterator<Item = &'p Proof>) -> bool {
        let admitted: Vec<_> = proofs.filter_map(|proof| Some((proof, self.admit(proof).ok()?))).collect();
        admitted.iter().any(|(proof, _)| matches!(proof, Proof::Automatic(_)))
            || admitted.iter().map(|(_, name)| name).collect::<BTreeSet<_>>().len() >= self.approvals
    }
}

impl std::fmt::Display for Authority {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let names: Vec<_> = self.reviewers.iter().map(|reviewer| reviewer.name.as_str()).collect();
        match self.approvals {
            1 => write!(f, "the approval of {}", names.join(" or "))?,
            count => write!(f, "the approval of {count} of {}", names.join(", "))?,
        }
        if let Some(owner) = &self.excluded {
            write!(f, ", and not of {owner}")?;
        }
        Ok(())
    }
}

impl Reviewer {
    fn named(name: &str, review: &Review) -> Self {
        let proofs = match review.reviewers.get(name) {
            None => vec![Proof::User(name.to_owned())],
            Some(known) if known.is_automatic() => vec![Proof::Automatic(name.to_owned())],
            Some(known) => {
                let login = known.forge.as_ref().map(|login| Proof::Forge(login.to_lowercase()));
                [known.user.clone().map(Proof::User), known.key().map(Proof::Key), login]
                    .into_iter()
                    .flatten()
                    .collect()
            }
        };
        Self { name: name.to_owned(), proofs }
    }

    pub fn is_automatic(&self) -> bool {
        matches!(self.proofs[..], [Proof::Automatic(_)])
    }
}
