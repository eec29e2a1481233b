"""Gives each operation of a model its class, and writes the tables. `generate` runs this.

A credential in the reply decides first, then the exceptions, and then what the model says. Nothing is an ordinary
write unless an exception says so. policy/src/protocols/class.rs says what each class means.
"""

import re
import sys
from fnmatch import fnmatchcase
from pathlib import Path

import models

# From the least grave. Where two operations cannot be told apart, the graver counts.
CLASSES = ["read", "write", "execute", "mixed", "query", "script", "unknown", "deploy", "control", "delete"]
CLASSES += ["set-secret", "secret"]

CREDENTIAL = re.compile(
    r"""(
      (secretaccess|secret|sharedsecret|preshared|api|auth|stream|client)key | privatekey(base64|plaintext|data)?
    | (session|access|refresh|id|auth|authorization|bearer|jwt|secret|connection|participant|grafana|hec|signed
        |activation|chat|tempdownload|tempclone|playergateway)token
    | (client|shared|consumer|webhook|credential|token|handshake)secret(value)? | secret(string|binary|value|code)
    | password(data)? | passphrase | secrettoauthenticate\w+ | (activation|auth|authorization)code
    | (authorized|embed|streaming|session)url | (basicauth|payment)credentials? | (key|auth)string
    | signed(jwt|blob) | encodedjitconfig
    | ^(secret|token|tokenvalue|pem|keymaterial|plaintext)
    )!?$ | (?<!next)token!$""",
    re.VERBOSE,
)

READS = {"get", "list", "describe", "head", "search", "lookup", "query", "scan", "select", "filter", "count", "read"}
READS |= {"check", "validate", "estimate", "simulate", "preview", "retrieve", "fetch", "find", "suggest", "wait"}
DELETES = {"delete", "terminate", "purge", "destroy", "deregister", "drop", "truncate", "wipe", "erase", "expire"}
# With the method DELETE, these remove a link or end a task, and no data.
UNDOES = {"untag", "disassociate", "dissociate", "cancel", "disable", "stop", "abort", "reset", "detach", "revoke"}
UNDOES |= {"unsubscribe", "reject", "deactivate", "start"}
CONTROLS = re.compile(
    r"Polic(y|ies)|Permission|Grant|Acl|AccessControl|AccessEntr|SecurityGroup|PublicAccess|Authorize|Protection|Firewall"
)


class Exceptions:
    """Lines of a class or `harmless`, and then patterns. The first that matches counts, and each must match."""

    def __init__(self, name):
        text = Path(__file__).with_name(f"{name}.txt").read_text()
        lines = [words for line in text.splitlines() if (words := line.partition("#")[0].split())]
        self.rows = [words[1:] for words in lines if words[0] == "row"]
        self.patterns = {}
        for label, section, *names in (words for words in lines if words[0] != "row"):
            assert label in [*CLASSES, "harmless"], f"{name}.txt has no class {label}"
            self.patterns.update({(label, section, pattern): False for pattern in names})
        self.by_section = {}

    def find(self, section, name, labels):
        if section not in self.by_section:
            self.by_section[section] = [key for key in self.patterns if fnmatchcase(section, key[1])]
        for key in self.by_section[section]:
            if key[0] in labels and fnmatchcase(name, key[2]):
                self.patterns[key] = True
                return key[0]
        return None

    def class_of(self, operation):
        credentials = [text.rstrip("!") for text in operation.returns if CREDENTIAL.search(text)]
        harmless = [self.find(operation.section, f"{operation.name}/{text}", ["harmless"]) for text in credentials]
        listed = self.find(operation.section, operation.name, CLASSES)
        return listed if all(harmless) else "secret"

    def check_used(self):
        unused = [" ".join(key) for key, is_used in self.patterns.items() if not is_used]
        assert not unused, f"these exceptions match nothing: {unused}"


def verb(name):
    words = [word.lower() for word in re.findall(r"[A-Z]?[a-z]+", name)]
    return next((word for word in words if word not in ("batch", "bulk", "admin", "transact", "force")), "")


def by_name(name, method, is_control):
    if verb(name) in READS and method not in ("DELETE", "PUT", "PATCH"):
        return "read"
    if is_control:
        return "control"
    return "delete" if verb(name) in DELETES or (method == "DELETE" and verb(name) not in UNDOES) else "unknown"


def aws(operation):
    # The models also call some operations read-only that start work.
    is_read_only = "readonly" in operation.traits and verb(operation.name) not in ("start", "stop", "execute")
    if is_read_only or operation.method in ("GET", "HEAD"):
        return "read"
    if operation.name in ("TagResource", "UntagResource"):
        return "write"
    return by_name(operation.name, operation.method, CONTROLS.search(operation.name))


def google(operation):
    collection, _, name = operation.name.rpartition(".")
    if operation.method == "GET" or name == "testIamPermissions":
        return "read"
    return by_name(name, operation.method, CONTROLS.search(collection[:1].upper() + collection[1:] + name))


def github(operation):
    if operation.method == "GET":
        return "read"
    if re.search("secret|key|ruleset|polic|protection|runner|team|webhook|oidc|token|authorization", operation.name):
        return "control"
    return "delete" if "delete" in operation.traits else "unknown"


def redis(operation):
    if "admin" in operation.traits:
        return "control"
    if "delete" in operation.traits:
        return "delete"
    return "write" if "write" in operation.traits else "read"


# Each with whether its table lists the reads that are sent as GET. With no row, a GET is a read.
SERVICES = {
    "aws": (models.aws, aws, True),
    "google": (models.google, google, False),
    "github": (models.github, github, False),
    "redis": (models.redis, redis, True),
}


def table(name):
    operations, derive, lists_reads = SERVICES[name]
    exceptions = Exceptions(name)
    sections = {}
    for operation in operations():
        label = exceptions.class_of(operation) or derive(operation)
        rows = sections.setdefault(operation.section, {})
        assert operation.route.count("**") <= 1, operation
        if lists_reads or (label, operation.method) != ("read", "GET"):
            key = (operation.name, operation.route)
            rows[key] = max(label, rows.get(key, label), key=CLASSES.index)
    exceptions.check_used()
    for section, label, operation_name, *route in exceptions.rows:
        sections.setdefault(section, {})[operation_name, " ".join(route)] = label
    for section, rows in sorted(sections.items()):
        yield f"[{section}]"
        yield from (f"{label} {operation_name} {route}".strip() for (operation_name, route), label in sorted(rows.items()))


def main(folder):
    for name, source in models.versions().items():
        head = f"# Written by scripts/classes/generate from {source}. Do not edit."
        Path(folder, f"{name}.txt").write_text("\n".join([head, *table(name), ""]))


if __name__ == "__main__":
    main(sys.argv[1])
