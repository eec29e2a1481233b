"""Reads each service's model into one form: its operations, and the names of the texts that each can return."""

import json
import os
import re
import subprocess
import tempfile
import time
from dataclasses import dataclass
from importlib import metadata, resources
from pathlib import Path

import botocore.session

CLOUD_SCOPE = "https://www.googleapis.com/auth/cloud-platform"
NEVER_RETURNED = re.compile(r"input.?only|write.only|(not|never) (be )?returned|secret.?manager|projects/", re.IGNORECASE)


@dataclass(frozen=True)
class Operation:
    section: str
    name: str
    # A method and a path in which * is one segment and ** is several. Empty if the request names the operation.
    route: str = ""
    returns: frozenset = frozenset()
    # What the model itself says of it, such as "readonly".
    traits: frozenset = frozenset()

    @property
    def method(self):
        return self.route.partition(" ")[0]


def reachable(start, children):
    """Each node that can be reached, once."""
    seen, pending = set(), list(start)
    while pending:
        node = pending.pop()
        if id(node) not in seen:
            seen.add(id(node))
            yield node
            pending.extend(children(node))


def template(path):
    return re.sub(r"\{[^}]*\}", "*", re.sub(r"\{[^}]*\+\}", "**", path))


def aws_models():
    session = botocore.session.Session()
    loader = session.get_component("data_loader")
    return [(name, loader.load_service_model(name, "service-2")) for name in session.get_available_services()]


def aws_section(model):
    """Requests are told apart by the name that they are signed for."""
    return model["metadata"].get("signingName", model["metadata"]["endpointPrefix"]).lower()


def aws_texts(shapes, output):
    """A member that the model calls sensitive has a ! after its name."""

    def children(shape):
        references = [*shape.get("members", {}).values(), shape.get("member"), shape.get("value")]
        return [shapes[reference["shape"]] for reference in references if reference]

    for shape in reachable([shapes[output["shape"]]] if output else [], children):
        for name, reference in shape.get("members", {}).items():
            member = shapes[reference["shape"]]
            if member["type"] in ("string", "blob") and "enum" not in member:
                yield name.lower() + ("!" if member.get("sensitive") else "")


def aws():
    for _, model in aws_models():
        is_rest = model["metadata"]["protocol"].startswith("rest")
        for name, operation in model["operations"].items():
            http = operation["http"]
            route = f"{http['method']} {template(http['requestUri'])}" if is_rest else ""
            returns = frozenset(aws_texts(model["shapes"], operation.get("output")))
            traits = frozenset(["readonly"] if operation.get("readonly") else [])
            yield Operation(aws_section(model), name, route, returns, traits)


def google_documents():
    """Google Cloud's. Other APIs of Google's are no infrastructure."""
    folder = resources.files("googleapiclient") / "discovery_cache/documents"
    for file in sorted(folder.iterdir(), key=lambda file: file.name):
        document = json.loads(file.read_bytes())
        if CLOUD_SCOPE in document.get("auth", {}).get("oauth2", {}).get("scopes", {}):
            yield document


def google_methods(document):
    for resource in reachable([document], lambda resource: resource.get("resources", {}).values()):
        yield from resource.get("methods", {}).values()


def google_section(document):
    host = document["rootUrl"].removeprefix("https://").partition(".")[0]
    return document["name"] if host == "www" else host


def google_texts(schemas, response):
    def returned(schema):
        fields = schema.get("properties", {}).items()
        return [(name, field) for name, field in fields if not is_withheld(field)]

    def is_withheld(field):
        return field.get("type") == "string" and NEVER_RETURNED.search(field.get("description", ""))

    def children(schema):
        inner = [schemas.get(schema.get("$ref")), schema.get("items"), schema.get("additionalProperties")]
        return [field for _, field in returned(schema)] + [child for child in inner if child]

    for schema in reachable([response], children):
        for name, field in returned(schema):
            if field.get("type") == "string" and "enum" not in field:
                yield name.lower().replace("_", "")


def google_route(document, method):
    """With * for the version too, since a path means the same in each."""
    path = "/" + document["servicePath"] + method.get("flatPath", method["path"]).removeprefix("/")
    path = re.sub(r"/(v\d[a-z0-9]*|alpha|beta|preview|stable)(?=[/:]|$)", "/*", template(path), count=1)
    last = re.findall(r"\{\+(\w+)\}(?::\w+)?$", method["path"])
    if last and re.search(r"\.[*+]\$?$", method["parameters"][last[0]].get("pattern", ".*")):
        path = re.sub(r"/\*(:\w+)?$", r"/**\1", path)
    return f"{method['httpMethod']} {path}"


def google():
    for document in google_documents():
        texts = {}
        for method in google_methods(document):
            response = method.get("response", {})
            key = response.get("$ref")
            if key not in texts:
                texts[key] = frozenset(google_texts(document.get("schemas", {}), response))
            name = ".".join(method["id"].split(".")[1:][-2:])
            yield Operation(google_section(document), name, google_route(document, method), texts[key])


def github_description():
    return json.loads(Path(os.environ["STOCKADE_GITHUB_API"], "generated/api.github.com.json").read_bytes())


def github():
    description = github_description()

    def children(node):
        if isinstance(node, list):
            return [child for child in node if isinstance(child, (dict, list))]
        if isinstance(node.get("$ref"), str):
            _, _, group, name = node["$ref"].split("/")
            return [description["components"][group][name]]
        return children([child for key, child in node.items() if key not in ("example", "examples")])

    for path, methods in description["paths"].items():
        for method, operation in methods.items():
            replies = [reply for status, reply in operation["responses"].items() if status.startswith("2")]
            schemas = [node for node in reachable(replies, children) if isinstance(node, dict)]
            returns = frozenset(name.replace("_", "") for schema in schemas for name in schema.get("properties", {}))
            traits = frozenset(operation["summary"].lower().split()[:1])
            route = f"{method.upper()} {template(path).replace('*...*', '*')}"
            yield Operation("github", operation["operationId"], route, returns, traits)


def redis_commands():
    """What a server says of itself, on a socket of its own."""
    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "socket")
        start = ["redis-server", "--port", "0", "--unixsocket", socket, "--save", ""]
        with subprocess.Popen(start, cwd=folder, stdout=subprocess.DEVNULL) as server:
            try:
                for _ in range(600):
                    if socket.exists():
                        break
                    time.sleep(0.05)
                return json.loads(subprocess.check_output(["redis-cli", "-s", socket, "--json", "COMMAND"]))
            finally:
                server.terminate()


def redis():
    """Its route is where its keys are: the first, the last and the step."""
    for command in reachable(redis_commands(), lambda command: command[9]):
        name, _, flags, first, last, step, _, _, keys, subcommands = command
        traits = [*flags, *(flag for key in keys for flag in key["flags"]), *(["container"] if subcommands else [])]
        yield Operation("redis", name.lower(), f"{first} {last} {step}", traits=frozenset(traits))


def versions():
    github = json.loads(Path(os.environ["STOCKADE_GITHUB_API"], "package.json").read_bytes())["version"]
    redis = subprocess.check_output(["redis-cli", "--version"], text=True).split()[1]
    return {
        "aws": f"botocore {metadata.version('botocore')}",
        "google": f"the discovery documents of google-api-python-client {metadata.version('google-api-python-client')}",
        "github": f"GitHub's OpenAPI description, @octokit/openapi {github}",
        "redis": f"the command table of Redis {redis}",
    }
