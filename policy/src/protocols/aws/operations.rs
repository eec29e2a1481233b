//! Classes an operation by its name. AWS starts each with a verb, and keeps to those across its services.

use profiles::ResourceKind::{Data, IamPolicy, Secret};
use profiles::Verb::{Delete, Deploy, Execute, Read, Write};
use serde_json::Value;

use super::SigningScope;
use crate::Operation;
use crate::protocols::contains_word;

/// The starts of names.
const YIELD_SECRETS: &str =
    "AssumeRole AssumeRoot GetSessionToken GetFederationToken CreateAccessKey CreateLoginProfile
    UpdateLoginProfile CreateServiceSpecificCredential ResetServiceSpecificCredential UploadSSHPublicKey
    UploadSigningCertificate GetAuthorizationToken GetCredentials GetClusterCredentials GetOpenIdToken CreateKeyPair
    CreateApiKey GetSecretValue BatchGetSecretValue GetParameter CreateActivation CreateBucketAccessKey GetPasswordData
    Decrypt GenerateDataKey ExportCertificate GetInstanceAccessDetails GetRelationalDatabaseMasterUserPassword";
const HARMLESS_IN_STS: &str = "GetCallerIdentity GetAccessKeyInfo DecodeAuthorizationMessage";

/// First words, after any `Batch`, `Transact` or `Admin`.
const READS: &str = "Get List Describe Head Query Scan Select Search Lookup Filter Validate Estimate Simulate Check
    Count Decode Preview Verify Encrypt";
const WRITES: &str = "Put Write Update Create Send Publish Receive Tag Untag Upload Initiate Complete Change Add Copy";
const DELETES: &str = "Delete Terminate Purge Destroy Deregister Drop Truncate";

const CONTROL_SERVICES: &str = "iam organizations sso sso-directory identitystore ram account cloudtrail guardduty
    securityhub config wafv2 cognito-idp cognito-identity lakeformation";
/// Anywhere in a name.
const CONTROLS: &str =
    "Policy Permission Grant Acl SecurityGroup PublicAccess Authorize SnapshotAttribute ImageAttribute
    InstanceProfile Protection DisableKey DisableEbsEncryption";

const DEPLOYS: &str = "CreateStack UpdateStack CreateStackSet UpdateStackSet CreateStackInstances UpdateStackInstances
    ExecuteChangeSet RollbackStack CreateService UpdateService RunTask StartTask RunInstances CreateDeployment
    StartDeployment StartPipelineExecution PutApprovalResult StartBuild StartInstanceRefresh CreateEnvironment
    UpdateEnvironment SendCommand StartAutomationExecution CreateStateMachine UpdateStateMachine CreateResource
    UpdateResource CreateEndpoint UpdateEndpoint PutImage";
/// What they remove is no stored data.
const TIDYING: &str = "DeleteMessage DeleteMessageBatch DeleteTags DeleteChangeSet";
/// They delete later, or all at once.
const EXPIRING: &str = "ScheduleKeyDeletion UpdateTimeToLive PutRetentionPolicy PutLifecyclePolicy";
/// Their parameters say whether they delete.
const MIXED: &str = "BatchWriteItem TransactWriteItems ExecuteStatement BatchExecuteStatement ExecuteTransaction";

const NAMING_KEYS: &str = "ResourceArn TableName SecretId KeyId QueueUrl TopicArn RoleName UserName GroupName PolicyArn
    StackName DBInstanceIdentifier DBClusterIdentifier logGroupName repositoryName StreamName service RoleArn
    InstanceId.1 VolumeId SnapshotId GroupId QueueName Name";

pub fn derive(scope: &SigningScope, operation_name: &str, parameters: &Value) -> Operation {
    let service = scope.service.as_str();
    let lower = operation_name.to_lowercase();
    let any = |words: &str, fits: fn(&str, &str) -> bool| {
        words.split_ascii_whitespace().any(|word| fits(&lower, &word.to_lowercase()))
    };
    let rest = ["Batch", "Transact", "Admin"]
        .iter()
        .find_map(|start| operation_name.strip_prefix(start))
        .unwrap_or(operation_name);
    let first_word = rest.char_indices().skip(1).find(|(_, c)| c.is_uppercase()).map_or(rest, |(at, _)| &rest[..at]);
    let operation = |effect| scope.operation(operation_name, effect, &resource(parameters));
    let mentions =
        |word: &'static str| texts(parameters).iter().any(|(key, value)| key.contains(word) || *value == word);
    match first_word {
        _ if any(YIELD_SECRETS, |name, start| name.starts_with(start)) => operation((Read, Secret)),
        // MinIO takes these with a signature for S3.
        _ if ["sts", "s3"].contains(&service) && !contains_word(HARMLESS_IN_STS, operation_name) => {
            operation((Read, Secret))
        }
        _ if contains_word(READS, first_word) => operation((Read, Data)),
        _ if service == "secretsmanager" && !lower.contains("policy") && !lower.contains("tag") => {
            operation((Write, Secret))
        }
        _ if operation_name == "PutParameter"
            && parameters["Type"] != "String"
            && parameters["Type"] != "StringList" =>
        {
            operation((Write, Secret))
        }
        _ if contains_word(EXPIRING, operation_name) => operation((Delete, Data)),
        _ if contains_word(CONTROL_SERVICES, service) || any(CONTROLS, |name, part| name.contains(part)) => {
            operation((Write, IamPolicy))
        }
        _ if contains_word(TIDYING, operation_name) => operation((Write, Data)),
        _ if contains_word(DELETES, first_word) => operation((Delete, Data)),
        _ if contains_word(DEPLOYS, operation_name) => operation((Deploy, Data)),
        _ if service == "dynamodb" && contains_word(MIXED, operation_name) && !parameters.is_null() => {
            let texts = texts(parameters);
            let statements: Vec<_> = texts
                .iter()
                .filter(|(key, _)| *key == "Statement")
                .map(|(_, text)| text.split_whitespace().next().unwrap_or_default())
                .collect();
            match () {
                () if texts.iter().any(|(key, _)| contains_word("Delete DeleteRequest", key))
                    || statements.iter().any(|word| contains_word("delete", word)) =>
                {
                    operation((Delete, Data))
                }
                () if !statements.is_empty() && statements.iter().all(|word| contains_word("select", word)) => {
                    operation((Read, Data))
                }
                () if statements.iter().all(|word| contains_word("select insert update", word)) => {
                    operation((Write, Data))
                }
                () => operation((Write, Data)).unknown(),
            }
        }
        // A queue, a topic or a key takes its policy as one attribute among others.
        _ if !lower.contains("item") && (mentions("Policy") || mentions("IamInstanceProfile")) => {
            operation((Write, IamPolicy))
        }
        _ if contains_word(WRITES, first_word)
            && !contains_word(MIXED, operation_name)
            && !(parameters.is_null() && service != "monitoring")
            && service != "codecommit" =>
        {
            operation((Write, Data))
        }
        _ if contains_word("StartQuery StopQuery StartLiveTail", operation_name) && service == "logs" => {
            operation((Read, Data))
        }
        _ => operation((Execute, Data)).unknown(),
    }
}

/// Each key at any depth, with its value if that is a text.
fn texts(value: &Value) -> Vec<(&str, &str)> {
    let mut found = Vec::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        pending.extend(value.as_array().into_iter().flatten());
        for (key, inner) in value.as_object().into_iter().flatten() {
            found.push((key.as_str(), inner.as_str().unwrap_or_default()));
            pending.push(inner);
        }
    }
    found
}

fn resource(parameters: &Value) -> String {
    let named = NAMING_KEYS.split_ascii_whitespace().find_map(|key| Some((key, parameters[key].as_str()?)));
    let tables = || {
        parameters["RequestItems"]
            .as_object()
            .map(|items| Vec::from_iter(items.keys().map(|name| format!("table/{name}"))).join(","))
    };
    match named {
        Some((key, name))
            if !name.starts_with("arn:") && contains_word("TableName RoleName UserName GroupName StackName", key) =>
        {
            format!("{}/{name}", key.trim_end_matches("Name").to_lowercase())
        }
        Some(("QueueUrl", url)) => url.rsplit('/').next().unwrap_or(url).into(),
        Some((_, name)) => name.into(),
        None => tables().unwrap_or("*".into()),
    }
}
