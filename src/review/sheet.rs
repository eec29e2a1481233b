//! One proposal as a reviewer sees it, in lines or as JSON.

use anyhow::Result;
use ledger::{Facts, Form, Payload, Proposal, ProposalState, Proposals, Statement, Step, StoreError};
use policy::{Proof, word};
use serde_json::{Value, json};

use super::text::{field_diff, laid_out, line_diff};
use crate::output::plain;

pub struct Sheet {
    pub proposal: Proposal,
    /// Or why there is none.
    payload: Result<Payload, String>,
    earlier: Vec<Proposal>,
    reveals: bool,
}

impl Sheet {
    /// What looks like a secret is masked, unless it `reveals`.
    pub fn of(store: &mut Proposals, mut proposal: Proposal, reveals: bool) -> Result<Self> {
        let payload = match store.payload(&proposal) {
            Err(StoreError::Refused(altered)) => Err(altered),
            payload => payload?.ok_or_else(|| "deleted, as `keep_for` says".into()),
        };
        let earlier = store.precedents(&proposal)?;
        proposal.steps.iter_mut().filter(|_| !reveals).for_each(|step| *step = step.masked());
        Ok(Self { proposal, payload, earlier, reveals })
    }

    pub fn json(&self) -> Value {
        let mut sheet = summary(&self.proposal);
        sheet["payload"] = json!(self.payload.as_ref().ok().map(|payload| match &payload.local {
            Some(_) => json!({"evidence": payload.observed.as_ref().map(|text| self.shown(text))}),
            None => json!({
                "url": self.shown(&payload.url),
                "headers": self.headers(payload),
                "body": self.shown(&String::from_utf8_lossy(&payload.body)),
                "bytes": payload.body.len(),
                "is_text": str::from_utf8(&payload.body).is_ok(),
                "target": payload.observed.as_ref().map(|text| self.shown(text)),
                "diff": self.diff(payload),
                "actions": payload.deeds.iter().map(|deed| json!({"operation": deed.operation, "resource": deed.action.resource})).collect::<Vec<_>>(),
                "evidence": self.evidence(payload),
            }),
        }));
        let precedent =
            |earlier: &Proposal| json!({"id": earlier.id, "state": earlier.state, "decision": decision(earlier)});
        sheet["precedents"] = self.earlier.iter().map(precedent).collect();
        sheet
    }

    /// Fit for a terminal. Each line that the sandbox or a server wrote is marked off with a bar.
    pub fn lines(&self) -> Vec<String> {
        let Proposal { id, state, digest, facts, attempts, deadline, steps, .. } = &self.proposal;
        let Facts { action, authority, delivery, .. } = facts;
        let undone = if action.reversible { "It can be undone" } else { "It is not known to be reversible" };
        let until = deadline
            .filter(|_| !state.has_ended())
            .map(|end| format!(" until {}", humantime::format_rfc3339_seconds(end)));
        let mut lines = vec![format!("{id}: {}", self.shown(&self.proposal.title()))];
        let mut row = |label: &str, text: String| lines.push(format!("{label:<9}{text}"));
        row("Effect", facts.effect.clone());
        row("Stakes", format!("{} in {}, tier {}. {undone}", word(action.verb), environment(facts), action.tier));
        row("Rule", format!("{}: {}", facts.rules.join(", "), facts.why));
        row("From", format!("{} in {}", facts.requester, facts.workspace));
        delivery.credential.iter().for_each(|name| row("As", format!("the credential {name}")));
        row("Needs", authority.to_string());
        row("State", format!("{state}{}; calls: {attempts}", until.unwrap_or_default()));
        for earlier in &self.earlier {
            let label = if earlier.state == ProposalState::Unknown { "WARNING" } else { "Earlier" };
            let decision = decision(earlier).map(|decision| format!(": {decision}")).unwrap_or_default();
            row(label, format!("{}, for the same target, is {}{decision}", earlier.id, earlier.state));
        }
        steps.iter().skip(1).filter(|step| step.unverified.is_none()).for_each(|step| row("Then", told(step)));

        let mut quote = |title: String, text: &str| {
            lines.push(title);
            lines.extend(text.split_terminator('\n').map(|line| format!("  | {}", line.replace('\t', "    "))));
        };
        match &self.payload {
            Ok(Payload { local: Some(_), observed: Some(evidence), .. }) => {
                let shown = self.shown(evidence);
                let masked = if shown == *evidence { "" } else { ". Part is masked: `review show --reveal`" };
                let title = match facts.form {
                    Form::Edit => "The change",
                    Form::Tool => "The call",
                    _ => "What the watch saw",
                };
                quote(format!("{title}{masked}"), &shown)
            }
            Ok(payload) => {
                self.evidence(payload).iter().for_each(|evidence| quote("What the gate found".into(), evidence));
                match facts.form {
                    Form::Statement => quote("Statement".into(), &self.shown(&String::from_utf8_lossy(&payload.body))),
                    Form::Network if facts.method.is_some() => self.quote_payload(payload, &mut quote),
                    _ => {}
                }
            }
            Err(reason) => quote(format!("Payload  {reason}"), ""),
        }
        for said in steps.iter().filter_map(|step| step.unverified.as_ref()) {
            let mismatch = said.tier.filter(|tier| *tier != action.tier);
            let mismatch =
                mismatch.map(|tier| format!(". MISMATCH: it claims tier {tier}, and this is tier {}", action.tier));
            quote(format!("The agent's words, unverified{}", mismatch.unwrap_or_default()), &words(said));
        }
        lines.push(format!("Digest   {digest}"));
        lines.iter().map(|line| plain(line)).collect()
    }

    /// Each deed, and what is known of it.
    fn evidence(&self, Payload { deeds, .. }: &Payload) -> Option<String> {
        let lines = deeds
            .iter()
            .flat_map(|deed| [deed.summary()].into_iter().chain(deed.evidence.lines().map(|line| format!("  {line}"))));
        (!deeds.is_empty()).then(|| self.shown(&lines.collect::<Vec<_>>().join("\n")))
    }

    fn quote_payload(&self, payload: &Payload, quote: &mut impl FnMut(String, &str)) {
        let (facts, diff) = (&self.proposal.facts, self.diff(payload));
        diff.iter().for_each(|diff| {
            quote(format!("Change to the target{}", if diff.is_empty() { ": none" } else { "" }), diff)
        });
        let mut request = format!("{} {}\n", facts.method.as_deref().unwrap_or_default(), self.shown(&payload.url));
        request.extend(self.headers(payload).iter().map(|(name, value)| format!("{name}: {value}\n")));
        if !payload.body.is_empty() {
            request += &format!("\n{}", self.readable(&String::from_utf8_lossy(&payload.body)));
        }
        let binary = if str::from_utf8(&payload.body).is_ok() { "" } else { " that are not text" };
        let masked = if request.contains("[masked: ") && !self.reveals {
            ". Part is masked: `review show --reveal`"
        } else {
            ""
        };
        quote(format!("Request, with {} bytes{binary}{masked}", payload.body.len()), &request);
        if let Some(seen) = &facts.observed {
            let etag = seen.etag.as_ref().map(|tag| format!(", ETag {tag}")).unwrap_or_default();
            let text = self.readable(payload.observed.as_deref().unwrap_or_default());
            quote(format!("Target, as {} gave it: {}{etag}", seen.url, seen.status), &text);
        }
    }

    /// Only where the state is that of the request's own URL.
    fn diff(&self, payload: &Payload) -> Option<String> {
        let Facts { method, observed, .. } = &self.proposal.facts;
        observed.as_ref().filter(|seen| seen.url.split('?').next() == payload.url.split('?').next())?;
        let (old, new) = (payload.observed.as_deref()?, str::from_utf8(&payload.body).ok()?);
        match method.as_deref()? {
            "PUT" | "DELETE" => {
                let (shown, whole) =
                    (line_diff(&self.readable(old), &self.readable(new)), line_diff(&laid_out(old), &laid_out(new)));
                let changed = |diff: &str| diff.lines().filter(|line| line.starts_with(['+', '-'])).count();
                Some(if changed(&shown) < changed(&whole) { shown + "A masked value changes.\n" } else { shown })
            }
            "PATCH" => field_diff(old, new).map(|diff| self.shown(&diff)),
            _ => None,
        }
    }

    /// A header's name can be what marks its value as a secret.
    fn headers(&self, payload: &Payload) -> Vec<(String, String)> {
        let shown = |(name, value): &(String, String)| {
            let line = self.shown(&format!("{name}: {value}"));
            line.split_once(": ").map_or((line.clone(), String::new()), |(name, value)| (name.into(), value.into()))
        };
        payload.headers.iter().map(shown).collect()
    }

    fn readable(&self, text: &str) -> String {
        self.shown(&laid_out(text))
    }

    fn shown(&self, text: &str) -> String {
        if self.reveals { text.to_owned() } else { ledger::mask(text) }
    }
}

/// All but the payload.
pub fn summary(Proposal { id, state, digest, facts, earlier, attempts, deadline, steps }: &Proposal) -> Value {
    let mut claims = steps.iter().filter_map(|step| step.unverified.as_ref()?.tier);
    json!({
        "id": id, "state": state, "digest": digest, "attempts": attempts, "earlier": earlier,
        "expires": deadline.filter(|_| !state.has_ended()).map(|end| humantime::format_rfc3339_seconds(end).to_string()),
        "session": facts.session, "requester": facts.requester, "workspace": facts.workspace,
        "form": facts.form, "method": facts.method, "action": facts.action, "effect": facts.effect, "rules": facts.rules, "why": facts.why,
        "credential": facts.delivery.credential, "authority": facts.authority, "observed": facts.observed,
        "tier_mismatch": claims.any(|tier| tier != facts.action.tier),
        "steps": steps,
    })
}

/// One line of a list.
pub fn headline(proposal: &Proposal) -> String {
    let Proposal { id, state, facts, .. } = proposal;
    plain(&format!(
        "{id}  {state:<9}  {} ({})  {}",
        ledger::mask(&proposal.title()),
        facts.rules.join(", "),
        facts.workspace
    ))
}

fn decision(proposal: &Proposal) -> Option<String> {
    proposal.steps.iter().rfind(|step| step.ruling.is_some()).map(told)
}

fn environment(facts: &Facts) -> String {
    match facts.action.environment {
        profiles::Environment::Unspecified => "an unspecified environment".into(),
        named => word(named),
    }
}

pub fn told(Step { state, note, executor, ruling, unverified, .. }: &Step) -> String {
    let detail = |text: &Option<String>| text.as_ref().map(|text| format!(": {text}")).unwrap_or_default();
    match (ruling, executor, unverified) {
        (Some(ruling), ..) => {
            let proof = match ruling.proof {
                Proof::User(_) => "",
                Proof::Key(_) => ", with an SSH key",
                Proof::Forge(_) => ", at the forge's gate",
                Proof::Automatic(_) => ", a program",
            };
            let verb = if ruling.approves { "approved" } else { "rejected" };
            format!("{verb} by {}{proof}, as {}{}", ruling.reviewer, ruling.authority, detail(&ruling.comment))
        }
        (_, Some(session), _) => format!("{state} in session {session}"),
        (.., Some(said)) => format!("the agent says, unverified: {}", words(said).trim_end().replace('\n', "; ")),
        _ => format!("{state}{}", detail(note)),
    }
}

fn words(Statement { reason, evidence, tier, corrects }: &Statement) -> String {
    let parts = [
        ("reason", reason),
        ("evidence", evidence),
        ("tier", &tier.map(|tier| tier.to_string())),
        ("corrects", corrects),
    ];
    parts.iter().filter_map(|(label, text)| Some(format!("{label}: {}\n", text.as_ref()?))).collect()
}
