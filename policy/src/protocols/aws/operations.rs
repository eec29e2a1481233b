//! Finds an operation's class in the table, and the resource that it acts on.

use serde_json::Value;

use super::SigningScope;
use crate::Operation;
use crate::network::request_path::PathReading;
use crate::protocols::class::Class;
use crate::protocols::{RequiredInput, Subject, contains_word, locks, tables};

const NAMING_KEYS: &str = "ResourceArn TableName SecretId KeyId QueueUrl TopicArn RoleName UserName GroupName PolicyArn
    StackName DBInstanceIdentifier DBClusterIdentifier logGroupName repositoryName StreamName service RoleArn
    InstanceId.1 VolumeId SnapshotId GroupId QueueName Name";

/// For a request that names its operation.
pub fn named(subject: &Subject<'_>, scope: &SigningScope, name: &str, parameters: &Value) -> Operation {
    // MinIO takes the calls of STS with a signature for S3.
    let is_sts = contains_word("sts s3", &scope.service);
    let table = if is_sts { tables::section(tables::AWS, "sts") } else { scope.table() };
    let class = match table.and_then(|table| table.named(name)) {
        _ if name == "PutParameter" && ["String", "StringList"].iter().any(|kind| parameters["Type"] == *kind) => {
            Class::Write
        }
        Some(row) => row.class.given(parameters),
        None if is_sts => Class::Secret,
        None if name.to_lowercase().starts_with("delete") => Class::Delete,
        None => Class::Unknown,
    };
    let resource = resource(parameters);
    let write = || scope.operation(name, Class::Write, &resource);
    // Terraform's lock is an item with no other fields than these.
    let lock = |item: &str| {
        let is_bare = parameters[item].as_object()?.keys().all(|field| ["LockID", "Info"].contains(&field.as_str()));
        let id = parameters[item]["LockID"]["S"].as_str().filter(|_| is_bare && scope.service == "dynamodb")?;
        Some(format!("{} {} {id}", subject.call.origin(), parameters["TableName"]))
    };
    match name {
        "PutItem"
            if let Some(lock) = lock("Item")
                && parameters["ConditionExpression"] == "attribute_not_exists(LockID)" =>
        {
            locks::taking(write(), &lock)
        }
        "DeleteItem"
            if let Some(lock) = lock("Key")
                && locks::is_held(subject, &lock) =>
        {
            locks::releasing(write(), &lock)
        }
        _ => class.with_arguments(scope.operation(name, class, &resource), parameters.clone()),
    }
}

/// For the services other than S3 whose operation is a method and a path.
pub fn rest(subject: &Subject<'_>, scope: &SigningScope) -> Result<Operation, RequiredInput> {
    let method = subject.http.method.as_str();
    let path = subject.http.path.canonical(PathReading::Loose);
    let function = path.split_once("/functions/").and_then(|(_, rest)| rest.split('/').next());
    let resource = match function.filter(|_| scope.service == "lambda") {
        Some(name) if !name.starts_with("arn:") => format!("function:{name}"),
        function => function.unwrap_or(&path[1..]).to_owned(),
    };
    let (name, class) = match scope.table().and_then(|table| table.route(subject, 0)) {
        Some(row) => (row.name.to_owned(), row.class),
        None if contains_word("sts iam", &scope.service) || crate::network::secrets::are_returned_by(subject.http) => {
            (format!("{method} {path}"), Class::Secret)
        }
        None => (format!("{method} {path}"), Class::of_method(method, subject.is_read())),
    };
    let is_read = class.needs_parameters() && !subject.is_read() && subject.is_small_json();
    let parameters = if is_read { subject.parameters_if_readable()? } else { Value::Null };
    let class = class.given(&parameters);
    Ok(class.with_arguments(scope.operation(&name, class, &resource), parameters))
}

fn resource(parameters: &Value) -> String {
    let named = NAMING_KEYS.split_ascii_whitespace().find_map(|key| Some((key, parameters[key].as_str()?)));
    let tables = || {
        parameters["RequestItems"]
            .as_object()
            .map(|items| Vec::from_iter(items.keys().map(|name| format!("table/{name}"))).join(","))
    };
    // Most other operations have one parameter that ends like this.
    let by_ending = || {
        let is_name = |key: &str| ["Id", "Arn", "Name", "Identifier"].iter().any(|end| key.ends_with(end));
        let mut names = parameters.as_object()?.iter().filter(|(key, _)| is_name(key));
        names.next().filter(|_| names.next().is_none())?.1.as_str().map(str::to_owned)
    };
    match named {
        Some((key, name))
            if !name.starts_with("arn:") && contains_word("TableName RoleName UserName GroupName StackName", key) =>
        {
            format!("{}/{name}", key.trim_end_matches("Name").to_lowercase())
        }
        Some(("QueueUrl", url)) => url.rsplit('/').next().unwrap_or(url).into(),
        Some((_, name)) => name.into(),
        None => tables().or_else(by_ending).unwrap_or("*".into()),
    }
}
