"""Prints each event's fields as a JSON object, as babeltrace2's own library decodes them."""

import json
import sys
from typing import Any

import bt2


def plain(field: Any) -> Any:
    if isinstance(field, bt2._ArrayFieldConst):
        return [plain(element) for element in field]
    if isinstance(field, bt2._StringFieldConst):
        # In babeltrace2 2.0 an empty string keeps the text of an earlier event, but its length is right.
        return str(field) if len(field) > 0 else ""
    return float(field) if isinstance(field, bt2._RealFieldConst) else int(field)


for message in bt2.TraceCollectionMessageIterator(sys.argv[1]):
    if isinstance(message, bt2._EventMessageConst):
        fields = (message.event.payload_field or {}).items()
        print(json.dumps({name: plain(it) for name, it in fields if not name.endswith("__length")}))
