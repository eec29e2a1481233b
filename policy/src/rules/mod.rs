//! Loads Cedar rules and decides with them: deny beats review, and review beats allow.

mod cedar;
mod depth;
mod described;
mod remedy;

use std::cmp::Reverse;
use std::error::Error;
use std::str::FromStr;

use cedar_policy::{AuthorizationError, Authorizer, Effect, PolicyId, PolicySet, Schema, ValidationMode, Validator};
use miette::Diagnostic;
use profiles::{ResourceKind, Verb};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use self::cedar::{CedarRequest, RequestBuilder};
use self::depth::Depth;
pub use self::described::Described;
pub use self::remedy::Addition;
use self::remedy::remedy;
use crate::network::request_path::PathReading;
use crate::{Action, Actor, Call, Decision, LocalCall, Operation, Other, RuleId, Verdict};

pub const SCHEMA: &str = include_str!("../../rules/schema.cedarschema");
pub const BUILT_IN_RULES: &str = include_str!("../../rules/default.cedar");

const ANNOTATIONS: [&str; 3] = ["id", "why", "review"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct RuleFile {
    pub name: String,
    pub text: String,
}

pub struct Rules {
    policies: PolicySet,
    /// In the order written, the built-in ones first.
    rules: Vec<LoadedRule>,
    builder: RequestBuilder,
    idle_permits: Vec<String>,
    mentions_body: bool,
    depth: Depth,
    warnings: Vec<String>,
}

struct LoadedRule {
    id: RuleId,
    /// The same, as Cedar reports it.
    cedar_id: PolicyId,
    verdict: Verdict,
    why: String,
    /// With none, it is built in.
    file: Option<String>,
    /// Its text speaks of what only the watch can tell.
    names_the_watch: bool,
}

impl Rules {
    /// The built-in rules named in `ask` ask for review, and do not deny.
    pub fn load(files: &[RuleFile], actor: &Actor, ask: &[String]) -> Result<Self, profiles::Error> {
        let mut depth = Depth::default();
        for RuleFile { name, text } in files {
            let refuse = |(line, problem)| profiles::Error::new(format!("{name}:{line}"), problem);
            depth = depth.max(Depth::of(text).map_err(refuse)?);
        }
        depth.with_stack(|| Self::parse(files, actor, ask, depth))
    }

    fn parse(files: &[RuleFile], actor: &Actor, ask: &[String], depth: Depth) -> Result<Self, profiles::Error> {
        let internal = |cause: &dyn Error| profiles::Error::new("the built-in rules", cause.to_string());
        let mut rules = Self {
            policies: PolicySet::new(),
            rules: Vec::new(),
            builder: RequestBuilder::new(actor, !files.is_empty()).map_err(|cause| internal(&*cause))?,
            idle_permits: Vec::new(),
            mentions_body: files.iter().any(|file| file.text.contains("body")),
            depth,
            warnings: Vec::new(),
        };
        // A test validates these, which saves each session from parsing the schema.
        rules.add(&RuleFile { name: "the built-in rules".into(), text: BUILT_IN_RULES.into() }, None)?;
        for rule in rules.rules.iter_mut().filter(|rule| ask.iter().any(|id| id == rule.id.as_str())) {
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
            for (unknown, _) in policy.annotations().filter(|(name, _)| !ANNOTATIONS.contains(name)) {
                self.warnings.push(format!(
                    "{}: the rule `{id}` has @{unknown}, which means nothing to Stockade\nIt knows @id, @why and @review.",
                    file.name
                ));
            }
            let syntax = validator.and_then(|_| policy.to_json().ok()).unwrap_or_default();
            if any_node(&syntax, &tests_for_a_body) {
                return Err(refuse(format!(
                    "`{id}` asks whether there is a body, and there always is\nUse body.hasTag(...)."
                )));
            }
            let taken = |_| refuse(format!("the id `{id}` belongs to another rule\nChoose a new one."));
            // A team may take up a rule that someone's profile has, and neither can edit the other's file.
            let is_elsewhere = |rule: &&LoadedRule| {
                rule.file.as_ref().is_some_and(|other| *other != file.name)
                    && rule.id.as_str().split('#').next() == Some(id)
            };
            let id = &match self.rules.iter().filter(is_elsewhere).count() {
                0 => id.to_owned(),
                earlier => format!("{id}#{}", earlier + 1),
            };
            self.policies.add(policy.new_id(PolicyId::new(id))).map_err(taken)?;
            if validator.is_some() && verdict == Verdict::Allow {
                self.idle_permits.push(id.to_owned());
            }
            self.rules.push(LoadedRule {
                id: id.as_str().into(),
                cedar_id: PolicyId::new(id),
                verdict,
                why: why.into(),
                file: validator.map(|_| file.name.clone()),
                names_the_watch: ["action", "conditions"].iter().any(|part| any_node(&syntax[part], &names_the_watch)),
            });
        }
        Ok(())
    }

    /// The users' own `permit` rules. They widen nothing, since no permit overrides a forbid.
    pub fn idle_permits(&self) -> &[String] {
        &self.idle_permits
    }

    /// What is likely a slip, in rules that are valid all the same.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// The id and the file of a user's rule that only the watch could enforce.
    pub fn about_commands(&self) -> Option<(&str, &str)> {
        let fired = |request: Result<CedarRequest, _>| {
            let response = request.ok().map(|request| self.evaluate(&request));
            Vec::from_iter(response.iter().flat_map(|response| response.diagnostics().reason()).cloned())
        };
        // A rule can also pick out commands with no word of them, as by `unless { context has network }`.
        let command = LocalCall::new(Verb::Execute, ResourceKind::Command, "true".into(), 1);
        let name = "localhost".parse().ok()?;
        let hosts = Default::default();
        let call = Call::new(&name, 443, &hosts, true);
        let on_a_command = fired(self.builder.local_request(&command));
        let on_a_call = fired(self.builder.request(&call, &call.action(), None, PathReading::Strict));
        let is_one = |rule: &&LoadedRule| {
            let picks_them_out = on_a_command.contains(&rule.cedar_id) && !on_a_call.contains(&rule.cedar_id);
            rule.verdict != Verdict::Allow && (rule.names_the_watch || picks_them_out)
        };
        self.rules.iter().filter(is_one).find_map(|rule| Some((rule.id.as_str(), rule.file.as_deref()?)))
    }

    fn evaluate(&self, CedarRequest { request, entities, .. }: &CedarRequest) -> cedar_policy::Response {
        self.depth.with_stack(|| Authorizer::new().is_authorized(request, &self.policies, entities))
    }

    /// Whether the verdict turns on a body that has not been read. Other bodies stream.
    pub fn needs_body(&self, call: &Call<'_>) -> bool {
        let fails = |reading, (action, operation)| {
            let request = self.builder.request(call, &action, operation, reading);
            request.is_ok_and(|request| self.evaluate(&request).diagnostics().errors().next().is_some())
        };
        let any_fails = |reading| call.parts().into_iter().any(|part| fails(reading, part));
        call.has_route_on_body()
            || (call.http.is_some()
                && self.mentions_body
                && [PathReading::Strict, PathReading::Loose].into_iter().any(any_fails))
    }

    /// The gravest of its actions decides for the whole call.
    pub fn decide(&self, call: &Call<'_>) -> Decision {
        self.decide_asking(call, None)
    }

    /// Likewise, as if `ask` named the rule `asks`.
    pub fn decide_asking(&self, call: &Call<'_>, asks: Option<&RuleId>) -> Decision {
        let decide = |(action, operation)| self.decide_part(call, &action, operation, asks);
        let mut all: Vec<_> = call.parts().into_iter().map(decide).collect();
        all.sort_by_cached_key(|Decision { verdict, rule, action, .. }| {
            let place = self.rules.iter().position(|known| known.id == *rule);
            (Reverse(*verdict), place, Reverse(action.tier))
        });
        let mut decision = all.remove(0);
        for other in all {
            let asks = other.rule_ids().filter(|_| [other.verdict, decision.verdict] == [Verdict::Review; 2]);
            let further: Vec<_> =
                asks.filter(|rule| decision.rule_ids().all(|known| known != *rule)).cloned().collect();
            decision.also.extend(further);
            decision.others.push(Other { verdict: other.verdict, rule: other.rule, action: other.action });
        }
        decision
    }

    fn decide_part(
        &self,
        call: &Call<'_>,
        action: &Action,
        operation: Option<&Operation>,
        asks: Option<&RuleId>,
    ) -> Decision {
        let decide_as = |reading| {
            self.decide_request(self.builder.request(call, action, operation, reading), action, asks, |rule| {
                remedy(rule, call, action, operation)
            })
        };
        let strict = decide_as(PathReading::Strict);
        // A rule about `/admin` must also catch `//admin` and `/admin;x`.
        let loose = (call.resource(PathReading::Loose) != call.resource(PathReading::Strict))
            .then(|| decide_as(PathReading::Loose));
        let graver = loose.filter(|loose| loose.verdict > strict.verdict).unwrap_or(strict);
        Decision { operation: operation.map(|operation| operation.name.clone()), ..graver }
    }

    pub fn decide_local(&self, local: &LocalCall) -> Decision {
        let remedy = |_: &RuleId| match local.remedy.as_str() {
            "" => "Ask a person to do this outside the session.".into(),
            remedy => remedy.to_owned(),
        };
        let operation_name = local.operation.as_ref().map(|operation| operation.name.clone());
        Decision {
            operation: operation_name,
            ..self.decide_request(self.builder.local_request(local), &local.action, None, remedy)
        }
    }

    fn decide_request(
        &self,
        request: Result<CedarRequest, Box<dyn Error>>,
        action: &Action,
        asks: Option<&RuleId>,
        remedy: impl Fn(&RuleId) -> String,
    ) -> Decision {
        let request = match request {
            Ok(request) => request,
            Err(cause) => return Decision::broken(RuleId::RuleFailed, &cause, action),
        };
        let response = self.evaluate(&request);
        // Cedar alone would skip such a rule, and it may have been the one that forbids.
        if let Some(AuthorizationError::PolicyEvaluationError(error)) = response.diagnostics().errors().next() {
            return Decision::broken(AsRef::<str>::as_ref(error.policy_id()).into(), error.inner(), action);
        }
        let fired = self.rules.iter().filter(|rule| response.diagnostics().reason().any(|id| *id == rule.cedar_id));
        let verdict_of = |rule: &LoadedRule| if asks == Some(&rule.id) { Verdict::Review } else { rule.verdict };
        let Some(rule) = fired.clone().rev().max_by_key(|rule| verdict_of(rule)) else {
            return Decision::broken(RuleId::NoRule, &"no rule permits it", action);
        };
        let verdict = verdict_of(rule);
        let has_fired = |id: &RuleId| fired.clone().any(|rule| rule.id == *id);
        if verdict != Verdict::Deny
            && let Some((finding, _)) = request.findings.iter().find(|(_, id)| !id.as_ref().is_some_and(has_fired))
        {
            let why = format!("No rule names the finding `{finding:.80}`, so it is denied.");
            return Decision::denial(RuleId::NoRule, why, "Make the call again, in a new session.", action);
        }
        let remedy = (verdict != Verdict::Allow).then(|| match &rule.file {
            Some(file) => format!("No flag lifts this rule. Whoever keeps {file} can change it."),
            None => remedy(&rule.id),
        });
        let also = fired.filter(|other| verdict == Verdict::Review && other.id != rule.id);
        let also = also.map(|other| other.id.clone()).collect();
        Decision {
            verdict,
            rule: rule.id.clone(),
            why: rule.why.clone(),
            also,
            remedy,
            action: action.clone(),
            operation: None,
            others: Vec::new(),
        }
    }
}

impl Drop for Rules {
    fn drop(&mut self) {
        self.depth.with_stack(|| drop(std::mem::take(&mut self.policies)));
    }
}

/// `syntax` is a rule, or a part of one, in Cedar's JSON form.
fn any_node(syntax: &Value, is_it: &dyn Fn(&Value) -> bool) -> bool {
    let fields = syntax.as_object().into_iter().flat_map(|object| object.values());
    is_it(syntax) || fields.chain(syntax.as_array().into_iter().flatten()).any(|inner| any_node(inner, is_it))
}

/// The attributes that a `has` or a `.` names.
fn attributes<'n>(node: &'n Value, operator: &str) -> impl Iterator<Item = &'n str> {
    let named = &node[operator]["attr"];
    named.as_array().into_iter().flatten().chain([named]).filter_map(Value::as_str)
}

/// Before the body is read such a test would be false, and the body would never be asked for.
fn tests_for_a_body(node: &Value) -> bool {
    attributes(node, "has").any(|name| name.starts_with("body"))
}

fn names_the_watch(node: &Value) -> bool {
    let compares = |attribute: &str, is_local: &dyn Fn(&str) -> bool| {
        let holds_a_local_text = |node: &Value| {
            let pattern = node["pattern"].as_array().into_iter().flatten();
            node["Value"].as_str().is_some_and(is_local)
                || is_local(&pattern.map(|part| part["Literal"].as_str().unwrap_or("*")).collect::<String>())
        };
        let reads_it = |side: &Value| attributes(side, ".").any(|name| name == attribute);
        ["==", "like", "contains"].iter().map(|operator| &node[operator]).any(|comparison| {
            (reads_it(&comparison["left"]) || reads_it(&comparison["right"]))
                && any_node(comparison, &holds_a_local_text)
        })
    };
    let is_a_command_line = |name: &str| name.contains(' ') && !name.contains("://");
    attributes(node, "has").chain(attributes(node, ".")).any(|name| ["command", "watch"].contains(&name))
        || compares("kind", &|kind| ["command", "source"].contains(&kind.trim_matches('*')))
        || compares("name", &|name| is_a_command_line(name) && name.starts_with(|first: char| !first.is_uppercase()))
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
    fn the_built_in_rules_fit_the_schema() {
        let validator = Validator::new(Schema::from_str(SCHEMA).unwrap());
        let result = validator.validate(&PolicySet::from_str(BUILT_IN_RULES).unwrap(), ValidationMode::Strict);
        assert!(result.validation_passed_without_warnings(), "{result}");
    }
}
