"""Decodes a trace with Perfetto's official protos, and prints what a viewer would make of it."""

import json
import sys
from collections import defaultdict

from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace, TrackEvent

with open(sys.argv[1], "rb") as file:
    trace = Trace.FromString(file.read())
size = trace.ByteSize()
trace.DiscardUnknownFields()
assert trace.ByteSize() == size, "the official protos do not know some field"

interned: dict = defaultdict(dict)
stacks: dict = defaultdict(list)
tracks: dict = {}
found: dict = {"slices": [], "instants": [], "counters": [], "samples": [], "clocks": {}}


def value(annotation):
    kind = annotation.WhichOneof("value")
    return getattr(annotation, kind) if kind else [value(it) for it in annotation.array_values]


def label(track):
    if track.HasField("process"):
        return f"{track.process.process_name}[{track.process.pid}]"
    own = (
        f"{track.thread.thread_name}[{track.thread.tid}]"
        if track.HasField("thread")
        else track.name
    )
    return f"{label(tracks[track.parent_uuid])} > {own}"


def add_event(ts, event):
    track, stack = tracks[event.track_uuid], stacks[event.track_uuid]
    entry = {"track": label(track), "ts": ts}
    names = interned["debug_annotation_names"]
    arguments = {names[it.name_iid].name: value(it) for it in event.debug_annotations}
    if event.type == TrackEvent.TYPE_SLICE_END:
        begun = stack.pop()
        begun["args"].update(arguments)
        begun["dur"] = ts - begun["ts"]
    elif event.type == TrackEvent.TYPE_COUNTER:
        assert track.HasField("counter")
        entry["value"] = getattr(event, event.WhichOneof("counter_value_field"))
        found["counters"].append(entry)
    else:
        entry["name"] = interned["event_names"][event.name_iid].name
        entry["under"] = stack[-1]["name"] if stack else None
        entry["args"] = arguments
        entry["flows_out"] = list(event.flow_ids)
        entry["flows_in"] = list(event.terminating_flow_ids)
        if event.type == TrackEvent.TYPE_SLICE_BEGIN:
            stack.append(entry)
        found["slices" if event.type == TrackEvent.TYPE_SLICE_BEGIN else "instants"].append(entry)


def add_sample(sample):
    frames = [
        interned["frames"][it] for it in interned["callstacks"][sample.callstack_iid].frame_ids
    ]
    names = [interned["function_names"][it.function_name_id].str.decode() for it in frames]
    path = interned["mappings"][frames[0].mapping_id].path_string_ids
    image = "/".join(interned["mapping_paths"][it].str.decode() for it in path)
    found["samples"].append({"tid": sample.tid, "stack": names, "image": image})


for packet in trace.packet:
    for table, entries in packet.interned_data.ListFields():
        interned[table.name].update((entry.iid, entry) for entry in entries)
    kind = packet.WhichOneof("data")
    if kind == "track_descriptor":
        tracks[packet.track_descriptor.uuid] = packet.track_descriptor
    elif kind == "track_event":
        add_event(packet.timestamp, packet.track_event)
    elif kind == "perf_sample":
        add_sample(packet.perf_sample)
    else:
        found["clocks"] = {
            clock.clock_id: clock.timestamp for clock in packet.clock_snapshot.clocks
        }
print(json.dumps(found))
