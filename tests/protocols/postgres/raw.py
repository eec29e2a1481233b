"""A client that sends any messages of PostgreSQL's protocol, in any order. psycopg only logs in for it."""

import os
import socket
import struct

import psycopg


def message(tag, body=b""):
    return tag + struct.pack("!I", len(body) + 4) + body


def string(text):
    return text.encode() + b"\0"


def values_of(values):
    return struct.pack("!HH", 0, len(values)) + b"".join(struct.pack("!I", len(value)) + value for value in values)


def query(sql):
    return message(b"Q", string(sql))


def parse(name, sql):
    return message(b"P", string(name) + string(sql) + b"\0\0")


def bind(portal, name, *values):
    return message(b"B", string(portal) + string(name) + values_of(values) + b"\0\0")


def execute(portal, rows=0):
    return message(b"E", string(portal) + struct.pack("!I", rows))


def describe(kind, name):
    return message(b"D", string(kind + name))


def close(kind, name):
    return message(b"C", string(kind + name))


def call(oid, *values):
    return message(b"F", struct.pack("!I", oid) + values_of(values) + b"\0\0")


def data(text):
    return message(b"d", text.encode())


def run(sql):
    return parse("", sql) + bind("", "") + execute("")


SYNC, FLUSH, DONE, FAIL = message(b"S"), message(b"H"), message(b"c"), message(b"f", string("given up"))


class Client:
    def __init__(self):
        self.login = psycopg.connect(sslmode="disable")
        self.socket = socket.socket(fileno=os.dup(self.login.pgconn.socket))
        self.socket.settimeout(60)
        self.replies = self.socket.makefile("rb")

    def receive(self):
        """One reply as a line of text, without what differs between two runs."""
        head = self.replies.read(5)
        if not head:
            return "closed"
        tag, body = chr(head[0]), self.replies.read(struct.unpack("!I", head[1:])[0] - 4)
        if tag in "EN":
            fields = {chr(field[0]): field[1:].decode() for field in body.split(b"\0") if field}
            return " ".join([tag, *(fields.get(key, "-") for key in "SCPMH")])
        if tag == "T":
            # A table's number follows the column's name.
            body = body[: body.find(b"\0", 2)]
        return f"{tag} {body!r}"

    def exchange(self, *messages):
        """The replies to the messages, which must not end in the middle of a batch."""
        # The server answers an empty query even in a failed transaction. Three in a row mark the end.
        self.socket.sendall(b"".join(messages) + query("") * 3)
        replies = []
        for _ in range(100_000):
            replies.append(self.receive())
            if replies[-1] == "closed":
                return replies
            if [reply[0] for reply in replies[-6:]] == list("IZIZIZ"):
                return replies[:-6]
        raise TimeoutError("the replies have no end")


class PooledClient(Client):
    """Sends one batch at a time. PgBouncer 1.18 loses replies if several are under way."""

    def batch(self, messages):
        self.socket.sendall(messages)
        replies = []
        for _ in range(100_000):
            replies.append(self.receive())
            if replies[-1] == "closed" or replies[-1].startswith("Z"):
                return replies
        raise TimeoutError("the replies have no end")

    def exchange(self, *messages):
        replies, unsent = [], b""
        for one in messages:
            if one.startswith(b"Q") and unsent:
                replies += self.batch(unsent + SYNC)
                unsent = b""
            unsent += one
            if one.startswith(b"Q") or one == SYNC:
                replies += self.batch(unsent)
                unsent = b""
        return replies
