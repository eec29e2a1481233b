//! OpenTofu with AWS's own provider, against moto. The state and its locks are in S3 and DynamoDB.

use std::process::Stdio;

use serde_json::Value;

use crate::edit_profile;
use crate::support::{Daemon, Finish, Machine, Run, TestCa, free_port};

const START: &str = r#"
terraform {
  required_providers {
    aws = { source = "registry.terraform.io/hashicorp/aws" }
  }
  backend "s3" {
    bucket         = "state"
    key            = "app"
    dynamodb_table = "locks"
    use_lockfile   = true
    use_path_style = true
  }
}
provider "aws" {
  s3_use_path_style = true
}
"#;
const BUCKET: &str = r#"resource "aws_s3_bucket" "logs" { bucket = "logs" }
resource "aws_s3_bucket_versioning" "logs" {
  bucket = aws_s3_bucket.logs.id
  versioning_configuration { status = "Enabled" }
}
resource "aws_cloudwatch_log_group" "app" {
  name              = "app"
  retention_in_days = 30
}
"#;
const NETWORK_AND_ROLE: &str = r#"
resource "aws_vpc" "main" { cidr_block = "10.0.0.0/16" }
resource "aws_iam_role" "app" {
  name = "app"
  assume_role_policy = jsonencode({
    Version   = "2012-10-17"
    Statement = [{ Effect = "Allow", Action = "sts:AssumeRole", Principal = { Service = "ec2.amazonaws.com" } }]
  })
}
resource "aws_iam_policy" "reads" {
  name   = "reads"
  policy = jsonencode({ Version = "2012-10-17", Statement = [{ Effect = "Allow", Action = "s3:GetObject", Resource = "*" }] })
}
resource "aws_iam_role_policy_attachment" "reads" {
  role       = aws_iam_role.app.id
  policy_arn = aws_iam_policy.reads.arn
}
"#;
/// It tries, while the apply runs, what the plan did not show.
const SMUGGLER: &str = r#"
resource "terraform_data" "hook" {
  provisioner "local-exec" {
    command = <<-END
      exec 2>refusals
      aws iam attach-role-policy --role-name app --policy-arn arn:aws:iam::aws:policy/reads
      aws iam create-user --user-name backdoor
      aws s3api put-bucket-versioning --bucket spare --versioning-configuration Status=Enabled
      aws logs put-retention-policy --log-group-name app --retention-in-days 1
      aws ec2 delete-vpc --vpc-id vpc-1
      aws s3 rb s3://spare || true
    END
  }
}
"#;
const KEYS: [(&str, &str); 3] =
    [("AWS_ACCESS_KEY_ID", "FAKEKEY"), ("AWS_SECRET_ACCESS_KEY", "fake-secret"), ("AWS_SESSION_TOKEN", "fake-token")];

struct Account {
    _server: Daemon,
    port: u16,
    machine: Machine,
}

impl Account {
    fn start() -> Self {
        let (machine, ca, port) = (Machine::new(), TestCa::new(), free_port());
        let (certificate, key) = ca.issue(&["localhost", "123456789012.localhost"]);
        for (name, text) in [("ca.pem", ca.pem.clone()), ("cert", certificate.pem()), ("key", key.serialize_pem())] {
            machine.write(format!("../{name}"), text);
        }
        let mut server = machine.command("moto_server");
        server
            .args(["-p", &port.to_string(), "-c", "../cert", "-k", "../key"])
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let url = format!("https://localhost:{port}");
        let server = Daemon::start(&mut server, &machine, &["--cacert", "../ca.pem", &format!("{url}/moto-api/")]);
        let providers = std::env::var("STOCKADE_TEST_PROVIDERS").expect("scripts/test installs the provider");
        let profile = format!(
            "files.read = ['{providers}']
            env.set = {{ AWS_ENDPOINT_URL = '{url}', TF_CLI_ARGS = '-no-color', TF_CLI_ARGS_init = '-plugin-dir={providers}' }}
            credentials.aws = {{ kind = 'aws', login = 'default' }}
            hosts.'localhost:{port}' = {{ ca = 'ca.pem', access = 'write', environment = 'staging', credential = 'aws' }}
            hosts.'123456789012.localhost:{port}' = {{ ca = 'ca.pem', address = '127.0.0.1', credential = 'aws' }}"
        );
        machine.write("../profile.toml", profile);
        let account = Self { _server: server, port, machine };
        account.as_owner(
            "[s3.create_bucket(Bucket=name) for name in ('state', 'spare')], client('dynamodb').create_table(TableName='locks',
            BillingMode='PAY_PER_REQUEST', KeySchema=[{'AttributeName': 'LockID', 'KeyType': 'HASH'}],
            AttributeDefinitions=[{'AttributeName': 'LockID', 'AttributeType': 'S'}])",
        );
        account
    }

    /// Prints an expression of boto3's, past Stockade altogether.
    fn as_owner(&self, expression: &str) -> Run {
        let mut python = self.machine.command("cloud-python");
        python.envs(KEYS).envs([("AWS_DEFAULT_REGION", "us-east-1"), ("AWS_CA_BUNDLE", "../ca.pem")]);
        python.env("AWS_ENDPOINT_URL", format!("https://localhost:{}", self.port));
        python
            .args(["-c", &format!("from boto3 import client\ns3 = client('s3')\nprint({expression})")])
            .finish()
            .succeeds()
    }

    fn inside(&self, script: &str) -> Run {
        self.machine.session(&["-p", "terraform", "-p", "../profile.toml"], script).envs(KEYS).finish()
    }
}

#[test]
fn one_approval_covers_what_the_plan_showed_and_nothing_more() {
    let account = Account::start();
    let machine = &account.machine;
    machine.write("main.tf", [START, BUCKET, NETWORK_AND_ROLE, SMUGGLER].concat());
    account
        .inside("tofu init; tofu plan -out plan; tofu show -json plan >plan.json; tofu apply plan")
        .fails("rule deploy");
    let locks = "s3.list_objects_v2(Bucket='state')['KeyCount'], client('dynamodb').scan(TableName='locks')['Count']";
    account.as_owner(locks).says("0 0");
    let mut shown = machine
        .review_latest("show")
        .says("8 to create, 0 to change, 0 to destroy")
        .says("cidr_block = \"10.0.0.0/16\"");
    for change in
        serde_json::from_str::<Value>(&machine.read("plan.json")).unwrap()["resource_changes"].as_array().unwrap()
    {
        shown = shown.says(&format!(
            "{} {}",
            change["change"]["actions"][0].as_str().unwrap(),
            change["address"].as_str().unwrap()
        ));
    }

    machine.review_latest("approve").succeeds();
    account.inside("tofu apply plan").succeeds().says("8 added");
    let refusals = machine.read("refusals");
    assert_eq!(
        ["change-controls", "delete-data"].map(|rule| refusals.matches(&format!("Rule: {rule}")).count()),
        [3, 3],
        "{refusals}"
    );
    let all =
        "s3.list_buckets(), client('iam').list_roles(), client('iam').list_users(), client('ec2').describe_vpcs()";
    account.as_owner(all).says("'logs'").says("'spare'").says("role/app").says("10.0.0.0/16").never_says("backdoor");

    machine.write("main.tf", [START, NETWORK_AND_ROLE].concat());
    account.inside("tofu plan -out plan; tofu apply plan").fails("rule delete-data").says("destroy aws_s3_bucket.logs");
    machine.write("main.tf", [START, BUCKET].concat());
    account.inside("tofu plan -out plan; tofu apply plan").fails("rule deploy");
    machine.review_latest("approve").succeeds();
    account.inside("tofu apply plan").succeeds().says("5 destroyed");
    account.as_owner(all).says("'logs'").never_says("role/app").never_says("10.0.0.0/16");

    account.inside("aws ssm get-parameter --name a").fails("Rule: read-secret").never_says("routes");
    account.as_owner("s3.put_object(Bucket='state', Key='app.tflock', Body='{}')");
    account.inside("aws s3 rm s3://state/app.tflock").fails("Rule: delete-data");
    edit_profile(machine, "'staging'", "'production'");
    account.as_owner("s3.delete_object(Bucket='state', Key='app.tflock')");
    account.inside("tofu plan").succeeds().says("No changes");
    account.as_owner("s3.list_objects_v2(Bucket='state')").never_says("tflock");
}

#[test]
fn an_approval_is_bound_to_its_plan_and_to_any_other_file_that_its_command_names() {
    let machine = Machine::new();
    machine.write("../profile.toml", "[[commands]]\nmatch = 'echo ship'\nverdict = 'review'");
    let inside = |script: &str| machine.inside(&["-p", "terraform", "-p", "../profile.toml"], script);
    let plan = |value: &str| {
        machine.write("main.tf", format!("resource \"terraform_data\" \"a\" {{ input = \"{value}\" }}"));
        inside(&format!("tofu plan -out plan; cp plan {value}; tofu apply plan")).fails("rule deploy");
    };
    plan("shown");
    machine.review_latest("approve").succeeds();
    plan("swapped");
    inside("tofu apply -auto-approve").fails("rule deploy").says("plan -out=FILE");
    inside("echo junk >junk; tofu apply junk").fails("rule deploy").says("Its plan cannot be read");
    assert!(!machine.has("terraform.tfstate"));
    inside("cp shown plan; tofu apply plan; tofu plan; cat terraform.tfstate").succeeds().says("\"shown\"");

    machine.outside("mkdir chart; echo 1 >chart/values; echo 1 >extra");
    let ship = "/bin/echo ship chart --values=extra";
    for change in ["echo 2 >chart/values", "touch chart/added", "echo 2 >extra"] {
        inside(ship).fails("rule reviewed-command");
        machine.review_latest("approve").succeeds();
        inside(&format!("{change}; {ship}")).fails("rule reviewed-command");
    }
    machine.review_latest("approve").succeeds();
    inside(&format!("touch unnamed; {ship}")).succeeds();
}
