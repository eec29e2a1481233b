//! `azure`, with Microsoft's own client libraries.

use serde_json::json;

use crate::scene::{GET, Scene};
use crate::service::{Asked, Books, answer, oauth_error};
use crate::support::{Reply, reply};

const AZURE: &str = "kind = 'azure'\ntenant = 'tenant.test'\nclient_id = 'app-1'\nendpoint = 'SERVICE'
    scope = 'https://storage.azure.com/.default'";

fn entra(asked: &Asked, books: &mut Books) -> Reply {
    let fields = ["grant_type", "client_id", "scope", "client_assertion_type"].map(|name| asked.field(name));
    let expected = [
        "client_credentials",
        "app-1",
        "https://storage.azure.com/.default",
        "urn:ietf:params:oauth:client-assertion-type:jwt-bearer",
    ];
    let unmatched = |code, what| {
        oauth_error(
            "invalid_client",
            &format!(
                "AADSTS{code}: No matching federated identity record found for presented assertion {what}.\r\nTrace ID: 0"
            ),
        )
    };
    match books.verify(asked.field("client_assertion"), "api://AzureADTokenExchange") {
        _ if asked.route != "POST /tenant.test/oauth2/v2.0/token" || fields != expected => reply(400, ""),
        Err(what) => unmatched(700212, what),
        Ok(_) => answer(200, json!({"access_token": books.issue(), "token_type": "Bearer", "expires_in": "3599"})),
    }
}

#[test]
fn azure_s_libraries_fetch_a_placeholder_and_their_requests_get_the_token() {
    let scene = Scene::new(AZURE, entra);
    let program = "
import os
from azure.identity import ClientSecretCredential, DefaultAzureCredential
from azure.storage.blob import BlobClient
BlobClient('https://api.test', 'builds', 'a', credential=DefaultAzureCredential()).get_blob_properties()
# This one goes through MSAL, which reads the discovery documents first.
other = ClientSecretCredential(os.environ['AZURE_TENANT_ID'], os.environ['AZURE_CLIENT_ID'], 'any')
print('got', other.get_token('https://storage.azure.com/.default').token)";
    scene
        .works_and_leaks_nothing(&format!("cloud-python -c \"{program}\"; {GET}"))
        .says("got stockade-placeholder-for-main");
    assert_eq!(scene.machine.verdicts(), ["allow granted-host"; 2]);
    assert_eq!(scene.mint()["scope"]["scope"], "https://storage.azure.com/.default");
}

#[test]
fn only_a_federated_credential_that_is_still_spreading_is_retried() {
    let scene = Scene::new(AZURE, |asked, books| match books.asked.len() {
        1 | 2 => oauth_error("invalid_request", "AADSTS70021: No matching federated identity record found."),
        _ => entra(asked, books),
    });
    scene.run(GET).succeeds();
    assert_eq!(scene.routes().len(), 3);
    scene.set_credential(&format!("{AZURE}\naudience = 'other'"));
    scene.run(GET).fails("AADSTS700212").says("and audience \"other\"");
    assert_eq!(scene.routes().len(), 4);
}

#[test]
fn setup_prints_a_federated_credential_for_this_identity_or_another() {
    let scene = Scene::new(AZURE, entra);
    let own =
        scene.stockade(&["identity", "setup"]).succeeds().says("az ad app federated-credential create --id app-1");
    own.says(&format!(":profile:profile:workspace:{}\"", scene.machine.workspace.display()))
        .says("api://AzureADTokenExchange");
    let other = scene.stockade(&["identity", "setup", "--issuer", "https://ci.test", "--subject", "it's $(a job)"]);
    let pasted = scene.machine.outside(&format!("az() {{ shift 7; echo \"$1\"; }}\n{}", other.succeeds().stdout));
    assert_eq!(
        [&pasted.json_lines()[0]["issuer"], &pasted.json_lines()[0]["subject"]],
        ["https://ci.test", "it's $(a job)"]
    );
}
