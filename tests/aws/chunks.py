"""Uploads in signed chunks, as the SDKs for .NET and Java do. No signature is a true one, since the gate makes them anew."""

import base64
import http.client
import os
import zlib

PARTS = [b"a" * 70_000, b"b"]
SIGNATURE = b"0" * 64


def put(key, form, end, headers):
    body = b"".join(b"%x;chunk-signature=%s\r\n%s\r\n" % (len(part), SIGNATURE, part) for part in PARTS)
    scope = os.environ["AWS_ACCESS_KEY_ID"] + "/20250101/us-east-1/s3/aws4_request"
    headers |= {
        "Authorization": f"AWS4-HMAC-SHA256 Credential={scope}, SignedHeaders=host, Signature=00",
        "Content-Encoding": "aws-chunked",
        "x-amz-content-sha256": f"STREAMING-AWS4-HMAC-SHA256-{form}",
        "x-amz-decoded-content-length": str(sum(map(len, PARTS))),
    }
    connection = http.client.HTTPSConnection("store.test", timeout=60)
    connection.request("PUT", f"/builds/agent/{key}", body + end, headers)
    reply = connection.getresponse()
    return reply.status, reply.read()


last = b"0;chunk-signature=%s\r\n" % SIGNATURE
checksum = base64.b64encode(zlib.crc32(b"".join(PARTS)).to_bytes(4, "big"))
trailer = b"x-amz-checksum-crc32:%s\r\nx-amz-trailer-signature:%s\r\n\r\n" % (checksum, SIGNATURE)
assert (reply := put("plain", "PAYLOAD", last + b"\r\n", {}))[0] == 200, reply
assert (reply := put("trailer", "PAYLOAD-TRAILER", last + trailer, {"x-amz-trailer": "x-amz-checksum-crc32"}))[0] == 200, reply
assert (reply := put("broken", "PAYLOAD", b"no chunk\r\n", {}))[0] >= 400, reply
