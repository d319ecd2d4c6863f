"""Prints a trace's events as babeltrace2 reads them, as JSON lines, then how many were lost."""

import json
import sys
from typing import Any

import bt2


def plain(field: Any) -> object:
    if isinstance(field, bt2._EnumerationFieldConst):
        # `field.labels` fails for a value that has none.
        labels = (k for k, v in field.cls.items() if any(r.contains(int(field)) for r in v.ranges))
        return next(labels, int(field))
    if isinstance(field, bt2._IntegerFieldConst):
        is_address = field.cls.preferred_display_base == 16 and field.cls.field_value_range == 64
        return hex(int(field)) if is_address else int(field)
    if isinstance(field, bt2._RealFieldConst):
        return float(field)
    if isinstance(field, bt2._StringFieldConst):
        return str(field)
    return [plain(element) for element in field]


lost = 0
for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if isinstance(message, bt2._DiscardedEventsMessageConst):
        lost += message.count
    elif isinstance(message, bt2._EventMessageConst):
        event = message.event
        # LTTng stores the length of a sequence `x` in a field `_x_length`.
        fields = {k: plain(v) for k, v in event.payload_field.items() if not k.endswith("_length")}
        context = event.common_context_field or {}
        row = {
            "name": event.name.replace(":", "/"),
            "ns": message.default_clock_snapshot.ns_from_origin,
            "pid": int(context.get("vpid", 0)),
            "tid": int(context.get("vtid", 0)),
            "cpu": int(event.packet.context_field["cpu_id"]),
            "fields": fields,
        }
        print(json.dumps(row))
print(lost)
