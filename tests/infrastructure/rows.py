"""Sends each text of rows.json to MySQL, and fails unless each has the outcome that stands beside it."""

import json
import sys
from pathlib import Path

import pymysql
from pymysql.constants import CLIENT

database = pymysql.connect(host="db.test", user="admin", database="app", autocommit=True, client_flag=CLIENT.MULTI_STATEMENTS)
wrong = []
for expected, text in json.loads(Path("rows.json").read_bytes()):
    try:
        with database.cursor() as cursor:
            cursor.execute(text)
            while cursor.nextset():
                pass
        is_right, outcome = expected == "allowed", "allowed"
    except pymysql.Error as error:
        outcome = error.args[1]
        is_right = f"Rule: {expected}" in outcome or (" " in expected and expected in outcome)
    if not is_right:
        wrong.append(f"not {expected}: {text}\n{outcome}")
sys.exit("\n\n".join(wrong) or None)
