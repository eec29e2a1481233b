"""Sends the same seeded requests to the API server at each run, each with its number as its audit id."""

import http.client
import random
import sys

COUNT = 1500
ROOTS = ["/api/v1"] * 4 + ["/apis/apps/v1", "/apis/example.test/v1", "/apis/apps", "/api", "/apis", "/version", "/logs"]
PARTS = [
    *["namespaces", "namespaces/shop", "namespaces/shop", "watch", "proxy", "pods", "secrets", "nodes", "deployments"],
    *["web", "key", "status", "finalize", "exec", "log", "scale", "token", "s%65crets", "a%2Fb", "Secrets", "a%20b", ""],
]
QUERIES = ["", "", "", "?watch=1", "?watch=false", "?watch=0&watch=1", "?watch", "?watch=FALSE", "?limit=1&watch=yes"]
METHODS = ["GET", "GET", "GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"]

port, token = sys.argv[1:]
chance = random.Random(20)
connection = http.client.HTTPSConnection("localhost", int(port), timeout=60)
for number in range(COUNT):
    path = "/".join([chance.choice(ROOTS), *chance.choices(PARTS, k=chance.randrange(6))])
    headers = {"Authorization": f"Bearer {token}", "Audit-ID": str(number), "Content-Type": "application/json"}
    method = chance.choice(METHODS)
    connection.request(method, path + chance.choice(QUERIES), "{}" if method.startswith("P") else None, headers)
    connection.getresponse().read()
print(COUNT)
