"""Prints each record of the OTLP requests in the named files, as OpenTelemetry's own classes read it."""

import json
import sys
from pathlib import Path

from opentelemetry.proto.collector.logs.v1.logs_service_pb2 import (
    ExportLogsServiceRequest,
)

for name in sys.argv[1:]:
    for origin in ExportLogsServiceRequest.FromString(Path(name).read_bytes()).resource_logs:
        for record in (record for scope in origin.scope_logs for record in scope.log_records):
            pairs = [*origin.resource.attributes, *record.attributes]
            attributes = {pair.key: pair.value.string_value for pair in pairs}
            fields = {"body": record.body.string_value, "event": record.event_name, "severity": record.severity_number}
            print(json.dumps({**attributes, **fields, "time": record.time_unix_nano}))
