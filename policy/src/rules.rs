//! Loads Cedar rules and decides with them: deny beats review, and review beats allow.

use std::cmp::Reverse;
use std::error::Error;
use std::str::FromStr;

use cedar_policy::{AuthorizationError, Authorizer, Effect, PolicyId, PolicySet, Schema, ValidationMode, Validator};
use miette::Diagnostic;
use serde::{Deserialize, Serialize};

use crate::cedar::{Question, Vocabulary};
use crate::remedy::remedy;
use crate::request_path::Reading;
use crate::{Action, Call, Deed, Local};

pub const SCHEMA: &str = include_str!("../rules/schema.cedarschema");
pub const BUILT_IN_RULES: &str = include_str!("../rules/default.cedar");

/// Whose session this is.
#[derive(Clone, Default)]
pub struct Actor {
    pub session: String,
    pub user: String,
    pub workspace: String,
    pub profiles: Vec<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleFile {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    Allow,
    Review,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub verdict: Verdict,
    pub rule: String,
    pub why: String,
    /// The further rules that ask for review.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub also: Vec<String>,
    /// What would let a refused action through.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remedy: Option<String>,
    pub action: Action,
    /// In the words of its protocol, if the gate reads that.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub operation: Option<String>,
    /// The rest of what the same call does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Other>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Other {
    /// What it would get alone.
    pub verdict: Verdict,
    pub rule: String,
    pub action: Action,
}

pub struct Rules {
    policies: PolicySet,
    /// In the order written, the built-in ones first.
    rules: Vec<Rule>,
    vocabulary: Vocabulary,
    idle_permits: Vec<String>,
    mentions_body: bool,
}

struct Rule {
    id: PolicyId,
    verdict: Verdict,
    why: String,
    /// With none, it is built in.
    file: Option<String>,
}

impl Rules {
    /// The built-in rules named in `ask` ask for review, and do not deny.
    pub fn load(files: &[RuleFile], actor: &Actor, ask: &[String]) -> Result<Self, profiles::Error> {
        let internal = |cause: &dyn Error| profiles::Error::new("the built-in rules", cause.to_string());
        let vocabulary = Vocabulary::new(actor, !files.is_empty()).map_err(|cause| internal(&*cause))?;
        let mentions_body = files.iter().any(|file| file.text.contains("body"));
        let mut rules =
            Self { policies: PolicySet::new(), rules: Vec::new(), vocabulary, idle_permits: Vec::new(), mentions_body };
        // A test validates these, which saves each session from parsing the schema.
        rules.add(&RuleFile { name: "the built-in rules".into(), text: BUILT_IN_RULES.into() }, None)?;
        for rule in rules.rules.iter_mut().filter(|rule| ask.contains(&rule.id.to_string())) {
            rule.verdict = Verdict::Review;
        }
        if !files.is_empty() {
            let validator = Validator::new(Schema::from_str(SCHEMA).map_err(|cause| internal(&cause))?);
            files.iter().try_for_each(|file| rules.add(file, Some(&validator)))?;
        }
        Ok(rules)
    }

    fn add(&mut self, file: &RuleFile, validator: Option<&Validator>) -> Result<(), profiles::Error> {
        let parsed = PolicySet::from_str(&file.text).map_err(|error| located(file, &error))?;
        if let Some(result) = validator.map(|validator| validator.validate(&parsed, ValidationMode::Strict))
            && let Some(error) = result.validation_errors().next()
        {
            return Err(located(file, error));
        }
        let refuse = |problem: String| profiles::Error::new(&file.name, problem);
        if parsed.templates().next().is_some() {
            return Err(refuse("a rule has a ?slot, which nothing fills\nWrite the condition out.".into()));
        }
        for policy in parsed.policies() {
            let annotation = |name| policy.annotation(name).filter(|value| !value.is_empty());
            let (Some(id), Some(why)) = (annotation("id"), annotation("why")) else {
                let which = annotation("id").map_or_else(|| "a rule".to_owned(), |id| format!("the rule `{id}`"));
                return Err(refuse(format!(
                    "{which} lacks its @id or @why\nPut @id(\"name\") and @why(\"reason\") above it."
                )));
            };
            let verdict = match (policy.effect(), policy.annotation("review")) {
                (Effect::Forbid, None) => Verdict::Deny,
                (Effect::Forbid, Some(_)) => Verdict::Review,
                (Effect::Permit, None) => Verdict::Allow,
                (Effect::Permit, Some(_)) => {
                    return Err(refuse(format!("`{id}` is a permit with @review\nMake it a forbid.")));
                }
            };
            if validator.is_some() && policy.to_json().is_ok_and(|rule| tests_for_a_body(&rule)) {
                return Err(refuse(format!(
                    "`{id}` asks whether there is a body, and there always is\nUse body.hasTag(...)."
                )));
            }
            let taken = |_| refuse(format!("the id `{id}` belongs to another rule\nChoose a new one."));
            self.policies.add(policy.new_id(PolicyId::new(id))).map_err(taken)?;
            if validator.is_some() && verdict == Verdict::Allow {
                self.idle_permits.push(id.to_owned());
            }
            self.rules.push(Rule {
                id: PolicyId::new(id),
                verdict,
                why: why.into(),
                file: validator.map(|_| file.name.clone()),
            });
        }
        Ok(())
    }

    /// The users' own `permit` rules. They widen nothing, since no permit overrides a forbid.
    pub fn idle_permits(&self) -> &[String] {
        &self.idle_permits
    }

    /// Whether the verdict turns on a body that has not been read. Other bodies stream.
    pub fn needs_body(&self, call: &Call<'_>) -> bool {
        let fails = |reading, (action, deed)| {
            self.vocabulary.question(call, &action, deed, reading).is_ok_and(|Question { request, entities }| {
                Authorizer::new()
                    .is_authorized(&request, &self.policies, &entities)
                    .diagnostics()
                    .errors()
                    .next()
                    .is_some()
            })
        };
        call.http.as_ref().is_some_and(|http| {
            call.routes().is_some_and(|routes| http.has_route_on_body(routes))
                || (self.mentions_body
                    && [Reading::Strict, Reading::Loose]
                        .into_iter()
                        .any(|reading| call.parts().into_iter().any(|part| fails(reading, part))))
        })
    }

    /// The gravest of its actions decides for the whole call.
    pub fn decide(&self, call: &Call<'_>) -> Decision {
        let mut all: Vec<_> =
            call.parts().into_iter().map(|(action, deed)| self.decide_part(call, &action, deed)).collect();
        all.sort_by_cached_key(|Decision { verdict, rule, action, .. }| {
            let place = self.rules.iter().position(|known| AsRef::<str>::as_ref(&known.id) == rule);
            (Reverse(*verdict), place, Reverse(action.tier))
        });
        let mut decision = all.remove(0);
        for other in all {
            let asks = other.rules().into_iter().filter(|_| [other.verdict, decision.verdict] == [Verdict::Review; 2]);
            let further: Vec<_> = asks.filter(|rule| !decision.rules().contains(rule)).collect();
            decision.also.extend(further);
            decision.others.push(Other { verdict: other.verdict, rule: other.rule, action: other.action });
        }
        decision
    }

    fn decide_part(&self, call: &Call<'_>, action: &Action, deed: Option<&Deed>) -> Decision {
        let decide_as = |reading| {
            self.answer(self.vocabulary.question(call, action, deed, reading), action, |rule| {
                remedy(rule, call, action, deed)
            })
        };
        let strict = decide_as(Reading::Strict);
        // A rule about `/admin` must also catch `//admin` and `/admin;x`.
        let loose =
            (call.resource(Reading::Loose) != call.resource(Reading::Strict)).then(|| decide_as(Reading::Loose));
        let graver = loose.filter(|loose| loose.verdict > strict.verdict).unwrap_or(strict);
        Decision { operation: deed.map(|deed| deed.operation.clone()), ..graver }
    }

    pub fn decide_local(&self, local: &Local) -> Decision {
        let remedy = |_: &str| match local.remedy.as_str() {
            "" => "Ask a person to do this outside the session.".into(),
            remedy => remedy.to_owned(),
        };
        let operation = local.deed.as_ref().map(|deed| deed.operation.clone());
        Decision { operation, ..self.answer(self.vocabulary.local_question(local), &local.action, remedy) }
    }

    pub(crate) fn answer(
        &self,
        question: Result<Question, Box<dyn Error>>,
        action: &Action,
        remedy: impl Fn(&str) -> String,
    ) -> Decision {
        let question = match question {
            Ok(question) => question,
            Err(cause) => return Decision::broken("rule-failed", &cause, action),
        };
        let response = Authorizer::new().is_authorized(&question.request, &self.policies, &question.entities);
        // Cedar alone would skip such a rule, and it may have been the one that forbids.
        if let Some(AuthorizationError::PolicyEvaluationError(error)) = response.diagnostics().errors().next() {
            return Decision::broken(error.policy_id().as_ref(), error.inner(), action);
        }
        let fired = self.rules.iter().filter(|rule| response.diagnostics().reason().any(|id| *id == rule.id));
        let Some(rule) = fired.clone().rev().max_by_key(|rule| rule.verdict) else {
            return Decision::broken("no-rule", &"no rule permits it", action);
        };
        let id: &str = rule.id.as_ref();
        let remedy = (rule.verdict != Verdict::Allow).then(|| match &rule.file {
            Some(file) => format!("No flag lifts this rule. Whoever keeps {file} can change it."),
            None => remedy(id),
        });
        let also = fired.filter(|other| rule.verdict == Verdict::Review && other.id != rule.id);
        let also = also.map(|other| other.id.to_string()).collect();
        Decision {
            verdict: rule.verdict,
            rule: id.into(),
            why: rule.why.clone(),
            also,
            remedy,
            action: action.clone(),
            operation: None,
            others: Vec::new(),
        }
    }
}

impl Decision {
    /// A denial because the rules themselves failed.
    pub fn broken(rule: &str, cause: &dyn std::fmt::Display, action: &Action) -> Self {
        let why = format!("The rules could not decide this action, so it is denied: {cause}.");
        Self::denial(rule, why, "Mend the rule, and start a new session.", action)
    }

    /// What the built-in rules say of an ordinary command, with no need to load them.
    pub fn ordinary(action: &Action) -> Self {
        let (rule, why) = ("in-session".into(), "The walls confine it.".into());
        Self {
            verdict: Verdict::Allow,
            rule,
            why,
            also: Vec::new(),
            remedy: None,
            action: action.clone(),
            operation: None,
            others: Vec::new(),
        }
    }

    pub fn approved(proposal: &str, action: Action) -> Self {
        Self {
            rule: "approved".into(),
            why: format!("The proposal {proposal} was approved."),
            ..Self::ordinary(&action)
        }
    }

    /// For a refusal that no rule makes.
    pub fn denial(rule: &str, why: impl Into<String>, remedy: impl Into<String>, action: &Action) -> Self {
        let (rule, why, remedy) = (rule.to_owned(), why.into(), Some(remedy.into()));
        Self {
            verdict: Verdict::Deny,
            rule,
            why,
            also: Vec::new(),
            remedy,
            action: action.clone(),
            operation: None,
            others: Vec::new(),
        }
    }

    /// Whether it is denied only because a server gave no answer.
    pub fn is_for_now(&self) -> bool {
        ["decision-point-failed", "team-rules-lapsed"].contains(&self.rule.as_str())
    }

    /// The most telling word for what it does.
    pub fn named(&self, method: Option<&str>) -> String {
        let operation = self.operation.as_deref().filter(|_| self.action.kind != profiles::ResourceKind::Tool);
        let method = method.filter(|_| self.operation.is_none());
        operation.or(method).map_or_else(|| crate::word(self.action.verb), str::to_owned)
    }

    /// Each that a rule asks about.
    pub fn asked(&self) -> impl Iterator<Item = &Action> {
        let others = self.others.iter().filter(|other| other.verdict == Verdict::Review);
        [&self.action].into_iter().chain(others.map(|other| &other.action))
    }

    pub fn rules(&self) -> Vec<String> {
        [&self.rule].into_iter().chain(&self.also).cloned().collect()
    }
}

/// Before the body is read such a test would be false, and the body would never be asked for.
fn tests_for_a_body(rule: &serde_json::Value) -> bool {
    let attribute = &rule["has"]["attr"];
    let mut names = attribute.as_array().into_iter().flatten().chain([attribute]).filter_map(|name| name.as_str());
    let mut inner =
        rule.as_object().into_iter().flat_map(|object| object.values()).chain(rule.as_array().into_iter().flatten());
    names.any(|name| name.starts_with("body")) || inner.any(tests_for_a_body)
}

fn located(file: &RuleFile, error: &dyn Diagnostic) -> profiles::Error {
    let label = error.labels().and_then(|mut labels| labels.next());
    let before = label.as_ref().and_then(|label| file.text.get(..label.offset()));
    let place = before
        .map_or_else(|| file.name.clone(), |before| format!("{}:{}", file.name, before.matches('\n').count() + 1));
    let hint = error.help().map(|help| help.to_string()).or_else(|| Some(label?.label()?.to_owned()));
    let hint = hint.map(|hint| format!(" ({hint})")).unwrap_or_default();
    let next = "Mend the rule. `stockade profile schema --cedar` shows what it can use.";
    profiles::Error::new(place, format!("a rule is not valid: {error}{hint}\n{next}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_short_way_for_an_ordinary_command_agrees_with_the_rules() {
        let actor = Actor { session: "s".into(), user: "u".into(), workspace: "/w".into(), profiles: Vec::new() };
        let local = Local::new(profiles::Verb::Delete, profiles::ResourceKind::Command, "rm a".into(), 1);
        assert!(local.is_ordinary());
        assert_eq!(Rules::load(&[], &actor, &[]).unwrap().decide_local(&local), Decision::ordinary(&local.action));
    }

    #[test]
    fn the_built_in_rules_fit_the_schema() {
        let validator = Validator::new(Schema::from_str(SCHEMA).unwrap());
        let result = validator.validate(&PolicySet::from_str(BUILT_IN_RULES).unwrap(), ValidationMode::Strict);
        assert!(result.validation_passed_without_warnings(), "{result}");
    }
}
