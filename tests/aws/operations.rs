//! What each AWS call is taken for, in each wire protocol.

use crate::PROFILE;
use crate::minio::Minio;
use crate::support::{Finish, Machine, Server, TestCa, reply};

#[test]
fn an_object_may_be_deleted_only_if_this_session_proved_it_absent() {
    let minio = Minio::start();
    let machine = &minio.machine;
    let profile = machine
        .read("builds.toml")
        .replace("\"s3:GetObject\", \"s3:PutObject\"", "\"s3:*\"")
        .replace("builds/agent/*", "*");
    let set = |environment: &str| {
        machine.write("builds.toml", profile.replace("access =", &format!("environment = '{environment}'\naccess =")))
    };
    machine.write("note", "text");
    machine.write("large", vec![7; 9 << 20]);
    minio.as_owner(&["s3", "cp", "note", "s3://builds/theirs"]);
    set("staging");
    let own = r#"aws s3 cp large s3://builds/day=1:2@3,4; aws s3 cp note 's3://builds/b c'; aws s3 cp s3://builds/theirs 's3://builds/b c'
        aws s3 rm s3://builds/day=1:2@3,4; aws s3api delete-objects --bucket builds --delete '{"Objects": [{"Key": "b c"}]}'"#;
    machine.inside(PROFILE, own).succeeds();
    for mistake in [
        "aws s3 cp note s3://builds/theirs; aws s3 rm s3://builds/theirs",
        r#"aws s3 cp note s3://builds/mine; aws s3api delete-objects --bucket builds --delete '{"Objects": [{"Key": "mine"}, {"Key": "theirs"}]}'"#,
        "aws s3 rm s3://builds/mine",
    ] {
        machine.inside(PROFILE, mistake).fails("Rule: delete-data");
    }
    let policy = r#"{"Version": "2012-10-17", "Statement": [{"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": "arn:aws:s3:::builds/*"}]}"#;
    machine
        .inside(PROFILE, &format!("aws s3api put-bucket-policy --bucket builds --policy '{policy}'"))
        .fails("Rule: change-controls");
    assert_eq!(minio.keys(), ["mine", "theirs"]);
    machine.review_latest("approve").succeeds();
    machine.review_latest("execute").succeeds();
    minio.as_owner(&["s3api", "get-bucket-policy", "--bucket", "builds"]).says("s3:GetObject");
    set("test");
    machine.inside(PROFILE, "aws s3 rm s3://builds/mine").succeeds();
    assert_eq!(minio.keys(), ["theirs"]);
}

/// The rule that answers, the resource's end, and a call of boto3's.
#[rustfmt::skip]
const CALLS: &[(&str, &str, &str)] = &[
    ("granted-host", "table/t", "dynamodb.get_item(TableName='t', Key={})"),
    ("granted-host", "table/t", "dynamodb.batch_write_item(RequestItems={'t': [{'PutRequest': {'Item': {}}}]})"),
    ("granted-host", "*", "ec2.describe_instances()"),
    ("granted-host", "role/r", "iam.get_role(RoleName='r')"),
    ("granted-host", "jobs", "sqs.delete_message(QueueUrl='https://aws.test/1/jobs', ReceiptHandle='h')"),
    ("granted-host", "*", "cloudwatch.list_metrics()"),
    ("granted-host", "function:f", "functions.invoke(FunctionName='f')"),
    ("granted-host", "b/k", "s3.abort_multipart_upload(Bucket='b', Key='k', UploadId='1')"),
    ("delete-data", "table/t", "dynamodb.delete_table(TableName='t')"),
    ("delete-data", "table/t", "dynamodb.batch_write_item(RequestItems={'t': [{'DeleteRequest': {'Key': {}}}]})"),
    ("delete-data", "*", "dynamodb.execute_statement(Statement=' delete FROM t')"),
    ("delete-data", "i-1", "ec2.terminate_instances(InstanceIds=['i-1'])"),
    ("delete-data", "db", "rds.delete_db_instance(DBInstanceIdentifier='db')"),
    ("delete-data", "*", "cloudwatch.delete_alarms(AlarmNames=['a'])"),
    ("delete-data", "k", "kms.schedule_key_deletion(KeyId='k')"),
    ("delete-data", "function:policy", "functions.delete_function(FunctionName='policy')"),
    ("delete-data", ":b", "s3.put_bucket_lifecycle_configuration(Bucket='b')"),
    ("read-secret", "key", "secretsmanager.get_secret_value(SecretId='key')"),
    ("read-secret", "/key", "ssm.get_parameter(Name='/key')"),
    ("write-secret", "key", "secretsmanager.delete_secret(SecretId='key')"),
    ("change-controls", "role/r", "iam.delete_role(RoleName='r')"),
    ("change-controls", "jobs", "sqs.set_queue_attributes(QueueUrl='https://aws.test/1/jobs', Attributes={'Policy': '{}'})"),
    ("change-controls", "g", "ec2.authorize_security_group_ingress(GroupId='g')"),
    ("change-controls", "function:f", "functions.add_permission(FunctionName='f', StatementId='s', Action='a', Principal='*')"),
    ("change-controls", "b/k", "s3.put_object(Bucket='b', Key='k', ACL='public-read')"),
    ("deploy", "stack/s", "cloudformation.update_stack(StackName='s')"),
    ("deploy", "function:f", "functions.update_function_code(FunctionName='f')"),
    ("unknown-write", "i-1", "ec2.reboot_instances(InstanceIds=['i-1'])"),
];

#[test]
fn each_wire_protocol_gives_its_operation_and_resource() {
    let (machine, ca) = (Machine::new(), TestCa::new());
    let server = Server::start(Some(ca.tls(&["aws.test"])), |_| async { reply(400, "") });
    machine.write("../ca.pem", &ca.pem);
    let variables = "AWS_ENDPOINT_URL = 'https://aws.test', AWS_ACCESS_KEY_ID = 'FAKE', AWS_SECRET_ACCESS_KEY = 'fake', AWS_DEFAULT_REGION = 'us-east-1'";
    let host = format!("address = '{}', ca = '../ca.pem', access = 'write'", server.address);
    machine.write(
        "builds.toml",
        format!("env.set = {{ {variables}, AWS_MAX_ATTEMPTS = '1' }}\nhosts.'aws.test' = {{ {host} }}"),
    );
    let call = |(.., call): &(_, _, &str)| {
        let (service, call) = call.split_once('.').unwrap();
        format!("with suppress(Exception): client('{}').{call}\n", service.replace("functions", "lambda"))
    };
    let start = "import boto3, functools\nfrom contextlib import suppress\nclient = functools.cache(boto3.client)\n";
    machine.write("calls.py", start.to_owned() + &CALLS.iter().map(call).collect::<String>());
    machine.inside(PROFILE, "cloud-python calls.py").succeeds();
    let decisions = machine.records("decision");
    for ((rule, end, call), decision) in CALLS.iter().zip(&decisions) {
        let resource = decision["action"]["resource"].as_str().unwrap();
        assert!(
            decision["rule"] == *rule && resource.starts_with("arn:aws:") && resource.ends_with(end),
            "{call}: {decision}"
        );
    }
    let allowed = CALLS.iter().filter(|(rule, ..)| *rule == "granted-host").count();
    assert_eq!([decisions.len(), server.seen().len()], [CALLS.len(), allowed]);

    for (service, ambiguous) in [
        ("dynamodb", "-H 'X-Amz-Target: D.GetItem' https://aws.test/?Action=DeleteTable --json {}"),
        ("ec2", "https://aws.test/ -d 'Action=DescribeInstances&Action=TerminateInstances'"),
        ("dynamodb", r#"-H 'X-Amz-Target: D.GetItem' https://aws.test/ --json '{"TableName": "a", "TableName": "b"}'"#),
        ("lambda", "-X DELETE https://aws.test/2015-03-31/newer/f?Action=GetFunction"),
        ("iam", "https://aws.test/authorization-details/x?Action=CreateAccessKey"),
        ("s3", "-X PUT 'https://aws.test/b?tagging&policy'"),
    ] {
        let signed = format!("curl -sS --aws-sigv4 aws:amz:us-east-1:{service} -u FAKE:fake {ambiguous}");
        machine.session(PROFILE, &signed).finish().says("Rule: malformed-request");
    }
    assert_eq!(server.seen().len(), allowed);
}
