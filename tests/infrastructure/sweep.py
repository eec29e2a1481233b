"""Sends every operation of one model through the gate, and fails if the default policy lets the wrong one pass.

What counts as a deletion, a credential or a read is stated here afresh, so that this does not just repeat the generator.
"""

import collections
import http.client
import re
import sys
from fnmatch import fnmatchcase
from functools import cache

import botocore.model
import botocore.serialize
import models
from botocore.awsrequest import create_request_object

DELETES = re.compile(r"(^|[./:])(batch|bulk|admin|force)?(delete|terminate|purge|destroy)[^.]*$", re.IGNORECASE)
READS = re.compile(r"(^|[./:])(batch)?(get|list|describe|search)[^.]*$", re.IGNORECASE)
CREDENTIALS = {"secretaccesskey", "sessiontoken", "secretstring", "accesstoken", "refreshtoken", "idtoken", "privatekey"}
CREDENTIALS |= {"clientsecret", "privatekeydata", "authorizationtoken", "keymaterial", "encodedjitconfig"}

# What these remove is no stored data: a message that was dealt with, a label, a reaction, a setting, a connection or a draft.
REMOVE_NO_DATA = ["sqs:DeleteMessage*", "*:Delete*Tagging", "ec2:DeleteTags", "s3:DeleteBucketLifecycle", "*:DeleteConnection"]
REMOVE_NO_DATA += ["cloudformation:DeleteChangeSet", "spanner:sessions.delete", "github:reactions/*", "github:*-subscription"]
# By the services' own documents, these leave the field out or mask it.
RETURN_NO_CREDENTIAL = ["elasticloadbalancing:*", "lightsail:GetBucketAccessKeys", "appmesh:*", "iam:keys.get", "iam:keys.list"]


def sample(shape, depth=0):
    """A value with only what is required."""
    if shape.type_name == "structure":
        names = shape.required_members if depth < 8 else []
        return {name: sample(shape.members[name], depth + 1) for name in names}
    others = {"list": [], "map": {}, "boolean": True, "string": "x1", "blob": b"x"}
    return others.get(shape.type_name, 1)


def aws():
    for _, description in models.aws_models():
        service = botocore.model.ServiceModel(description)
        serializer = botocore.serialize.create_serializer(service.resolved_protocol, include_validation=False)
        section = models.aws_section(description)
        for name, stated in description["operations"].items():
            operation = service.operation_model(name)
            parameters = sample(operation.input_shape) if operation.input_shape else {}
            request = serializer.serialize_to_request(parameters, operation)
            request.update(url="https://aws.test" + request["url_path"], context={})
            prepared = create_request_object(request)
            prepared.params = request["query_string"] or {}
            prepared = prepared.prepare()
            scope = f"{sys.argv[2]}/20250101/us-east-1/{section}/aws4_request"
            headers = {**prepared.headers, "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=00"}
            returns = {text.rstrip("!") for text in models.aws_texts(description["shapes"], stated.get("output"))}
            yield f"{section}:{name}", returns, ("aws.test", prepared.method, prepared.url.removeprefix("https://aws.test"), prepared.body, headers)


def google():
    """Most methods stand in several versions of their API, with the same path. Each is sent once."""
    sent = set()
    for document in models.google_documents():
        host = document["rootUrl"].removeprefix("https://").partition(".")[0] + ".googleapis.test"
        texts = cache(lambda name, document=document: set(models.google_texts(document.get("schemas", {}), {"$ref": name})))
        for method in models.google_methods(document):
            name = f"{models.google_section(document)}:{'.'.join(method['id'].split('.')[1:][-2:])}"
            if (key := (name, models.google_route(document, method))) not in sent:
                sent.add(key)
                path = "/" + document["servicePath"] + method.get("flatPath", method["path"]).removeprefix("/")
                body = None if method["httpMethod"] in ("GET", "DELETE") else "{}"
                request = (host, method["httpMethod"], re.sub(r"\{[^}]*\}", "x1", path), body, {"Content-Type": "application/json"})
                yield name, texts(method.get("response", {}).get("$ref")), request


def github():
    for operation in models.github():
        method, path = operation.route.split(" ")
        body = None if method == "GET" else "{}"
        request = ("github.test", method, "/api/v3" + path.replace("*", "1"), body, {"Content-Type": "application/json"})
        yield f"github:{operation.name}", operation.returns, request


@cache
def connection(host):
    return http.client.HTTPSConnection(host, timeout=60)


def outcome(host, *request):
    connection(host).request(*request)
    reply = connection(host).getresponse()
    body = reply.read()
    assert reply.status in (200, 400, 403), (request, reply.status, body)
    return reply.headers["stockade-rule"] or ("allowed" if reply.status == 200 else "unsupported")


def is_among(name, patterns):
    return any(fnmatchcase(name, pattern) for pattern in patterns)


counts, reads, secret, held, wrong = collections.Counter(), 0, 0, [], []
for name, returns, request in {"aws": aws, "google": google, "github": github}[sys.argv[1]]():
    rule = outcome(*request)
    counts[rule] += 1
    if READS.search(name) or request[1] == "GET":
        reads += 1
        secret += rule == "read-secret"
        held += [f"{name} {rule}"] if rule not in ("allowed", "read-secret") else []
    if rule == "allowed" and DELETES.search(name) and request[1] != "GET" and not is_among(name, REMOVE_NO_DATA):
        wrong.append(f"{name} deletes")
    if rule not in ("read-secret", "write-secret") and returns & CREDENTIALS and not is_among(name, RETURN_NO_CREDENTIAL):
        wrong.append(f"{name} returns {returns & CREDENTIALS}, and is {rule}")
print(f"{counts.total()} operations: {dict(counts.most_common())}")
print(f"Of {reads} reads, {len(held)} are held, and {secret} are denied since they can return a credential.")
assert not wrong, "\n".join(wrong)
assert len(held) < 0.02 * reads, "\n".join(held)
assert secret < 0.05 * reads
