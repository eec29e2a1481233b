//! `terraform apply` and `tofu apply`: judges the saved plan before any of it runs.

use std::io::Read;
use std::path::Path;

use net::BoxError;
use policy::terraform::{Apply, Plan, ResourceChange};
use policy::{Action, LocalCall, Verdict};
use profiles::{Environment, Hosts, ResourceKind, Verb};
use runtime::CallingProcess;

use crate::output::{bulleted, plain};

const MAX_PLAN: u64 = 256 << 20;
const MAX_CHANGES_TOLD: usize = 5;

const COVERS: &str = "The approval covers the calls that these changes account for, while this command runs. Any other call \
    that needs review is asked about as it is sent, and the apply stops there if nobody approves it. Expect that for a \
    call about a resource whose id is not known yet. A host that the profile lacks stops it too.";
const UNSEEN: &str = "Nobody can see what this would do, and its approval covers none of its calls. Each is judged as it is \
    sent, so it may stop halfway.";
const SAVE_A_PLAN: &str = "Safe instead: run `plan -out=FILE`, and then `apply FILE`.";

/// What a reviewer is told of an apply.
pub struct JudgedApply {
    pub plan: Option<Plan>,
    pub effect: String,
    pub evidence: String,
}

/// Makes `local` the gravest action of the plan, as the gate would judge its calls.
pub fn judge(
    apply: &Apply,
    local: &mut LocalCall,
    (caller, directory): (&CallingProcess, &Path),
    hosts: &Hosts,
    verdict_on: impl Fn(&LocalCall) -> Verdict,
) -> JudgedApply {
    let plan = match apply.plan.as_ref().map(|file| read(caller, &directory.join(file))) {
        Some(Ok(plan)) => plan,
        unread => {
            let cause = unread
                .and_then(Result::err)
                .map_or("It has no saved plan".into(), |cause| format!("Its plan cannot be read: {cause}"));
            local.remedy = format!("{cause}. {UNSEEN}\n{SAVE_A_PLAN}");
            return JudgedApply {
                plan: None,
                effect: "it applies changes that were not shown".into(),
                evidence: format!("{cause}. {UNSEEN}\n"),
            };
        }
    };
    let class_of = |change: &ResourceChange| (change.effect(), change.environment(hosts));
    let classes = Vec::from_iter(plan.changes.iter().map(class_of));
    let with_class = |((verb, kind), environment): ((Verb, ResourceKind), Environment)| {
        let tier = if verb == Verb::Delete { 3 } else { local.action.tier };
        LocalCall { action: Action { verb, kind, environment, tier, ..local.action.clone() }, ..local.clone() }
    };
    let mut verdicts = Vec::new();
    for class in &classes {
        if verdicts.iter().all(|(known, _)| known != class) {
            verdicts.push((*class, verdict_on(&with_class(*class))));
        }
    }
    let denied = verdicts.iter().find(|(_, verdict)| *verdict == Verdict::Deny);
    let deleting =
        || verdicts.iter().find(|(((verb, _), _), verdict)| *verb == Verb::Delete && *verdict == Verdict::Review);
    let strictest = classes.iter().map(|(_, environment)| *environment).reduce(Environment::stricter);
    let as_deploy = ((local.action.verb, local.action.kind), strictest.unwrap_or(Environment::Unspecified));
    let gravest = denied.or_else(deleting).map_or(as_deploy, |(class, _)| *class);
    *local = with_class(gravest);
    if denied.is_some() {
        let at_fault = plan
            .changes
            .iter()
            .zip(&classes)
            .filter(|(_, class)| **class == gravest)
            .map(|(change, _)| plain(&change.summary()));
        local.remedy = format!(
            "Nothing was applied. The plan would:\n{}Make a plan without that, or ask a person to apply this one outside the session.",
            bulleted(Vec::from_iter(at_fault).into_iter(), MAX_CHANGES_TOLD)
        );
    }
    let evidence = format!("Plan: {}\n{}{COVERS}\n", plan.totals(), plan.describe());
    JudgedApply { effect: format!("it applies a plan: {}", plan.totals()), plan: Some(plan), evidence }
}

fn read(caller: &CallingProcess, path: &Path) -> Result<Plan, BoxError> {
    let mut bytes = Vec::new();
    caller.open(path)?.take(MAX_PLAN).read_to_end(&mut bytes)?;
    if bytes.len() as u64 == MAX_PLAN {
        return Err("its file is past the limit of 256 MiB".into());
    }
    Ok(Plan::read(&bytes)?)
}
