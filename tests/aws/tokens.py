"""`serve PORT` asks one client of PostgreSQL for its password, as RDS does. `check` has botocore sign both tokens again."""

import socket
import ssl
import sys
from datetime import datetime, timezone
from pathlib import Path
from unittest import mock
from urllib.parse import parse_qs, urlsplit

import boto3
from botocore.signers import RequestSigner


def serve(port):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain("../server.pem")
    with socket.create_server(("127.0.0.1", int(port))) as listener:
        Path("../listening").touch()
        plain, _ = listener.accept()
        plain.recv(8)
        plain.sendall(b"S")
        with context.wrap_socket(plain, server_side=True) as client:
            client.recv(4096)
            client.sendall(b"R\0\0\0\x08\0\0\0\x03")
            Path("../rds-token").write_bytes(b"https://" + client.recv(4096)[5:-1])


def compare(file, sign):
    def parts(url):
        return urlsplit(url).netloc, parse_qs(urlsplit(url).query)

    given = parts(Path(file).read_text())
    time = datetime.strptime(given[1]["X-Amz-Date"][0], "%Y%m%dT%H%M%SZ").replace(tzinfo=timezone.utc)
    with mock.patch("botocore.auth.get_current_datetime", return_value=time):
        assert given == (expected := parts(sign())), (given, expected)


def check():
    session = boto3.Session(region_name="eu-west-1")
    rds, sts = session.client("rds"), session.client("sts")
    compare("../rds-token", lambda: "https://" + rds.generate_db_auth_token("db.test", 5432, "app"))
    signer = RequestSigner(sts.meta.service_model.service_id, "eu-west-1", "sts", "v4", session.get_credentials(), session.events)
    url = f"{sts.meta.endpoint_url}/?Action=GetCallerIdentity&Version=2011-06-15"
    request = {"method": "GET", "url": url, "body": {}, "headers": {"x-k8s-aws-id": "prod"}, "context": {}}
    compare("../eks-token", lambda: signer.generate_presigned_url(request, "", 900))


{"serve": serve, "check": check}[sys.argv[1]](*sys.argv[2:])
