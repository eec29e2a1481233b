"""Makes each call of calls.json with Google's or Azure's own library, and fails unless it has the outcome beside it."""

import json
import sys
from pathlib import Path

import google.auth
import requests
from azure.identity import DefaultAzureCredential
from azure.keyvault.secrets import SecretClient
from azure.mgmt.authorization import AuthorizationManagementClient
from azure.mgmt.resource.resources import ResourceManagementClient
from azure.mgmt.storage import StorageManagementClient
from azure.storage.blob import BlobServiceClient
from google.cloud import storage
from googleapiclient import discovery, discovery_cache


def google_api(name, version):
    document = discovery_cache.get_static_doc(name, version).replace(".googleapis.com", ".googleapis.test")
    return discovery.build_from_document(document, credentials=google.auth.default()[0])


def bucket():
    return storage.Client("p", client_options={"api_endpoint": "https://storage.googleapis.test"}).bucket("b")


def in_storage_batch(*calls):
    made = bucket()
    with made.client.batch():
        for call in calls:
            call(made)


def in_batch(api, *calls):
    batch = api.new_batch_http_request()
    for call in calls:
        batch.add(call)
    batch.execute()


def management(client):
    scopes = ["https://management.azure.com/.default"]
    return client(DefaultAzureCredential(), "s", base_url="https://management.azure.test", credential_scopes=scopes)


def resources():
    return management(ResourceManagementClient)


def accounts():
    return management(StorageManagementClient).storage_accounts


def roles():
    return management(AuthorizationManagementClient).role_assignments


def container():
    return BlobServiceClient("https://a.blob.core.windows.test", DefaultAzureCredential()).get_container_client("c")


def vault():
    return SecretClient("https://v.vault.azure.test", DefaultAzureCredential())


def send(method, url, **options):
    reply = requests.request(method, url, timeout=60, **options)
    assert reply.ok, reply.text


wrong = []
for expected, call in json.loads(Path("calls.json").read_bytes()):
    try:
        made = eval(call)
        if hasattr(made, "execute"):
            made.execute()
        outcome = "Rule: allowed"
    except Exception as error:  # noqa: BLE001
        outcome = f"{type(error).__name__}: {error}"
    if f"Rule: {expected}" not in outcome:
        wrong.append(f"not {expected}: {call}\n{outcome}")
sys.exit("\n\n".join(wrong) or None)
