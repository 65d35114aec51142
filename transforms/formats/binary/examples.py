"""Parses `tf.train.Example` and `SequenceExample` without importing TensorFlow."""

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory, text_format

# Only TensorFlow ships these messages. tfx-bsl's decoder fails a whole batch for one bad record,
# and is seven times slower on single records. On the wire, an Example is a SequenceExample that has
# only a context, so one message reads both.
_DESCRIPTOR = """
name: "example.proto" syntax: "proto3"
message_type {name: "Bytes" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_BYTES}}
message_type {name: "Float" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_FLOAT}}
message_type {name: "Int64" field {name: "value" number: 1 label: LABEL_REPEATED type: TYPE_INT64}}
message_type {name: "Feature" oneof_decl {name: "kind"}
  field {name: "bytes" number: 1 type_name: "Bytes" oneof_index: 0}
  field {name: "float" number: 2 type_name: "Float" oneof_index: 0}
  field {name: "int64" number: 3 type_name: "Int64" oneof_index: 0}}
message_type {name: "FeatureList"
  field {name: "feature" number: 1 label: LABEL_REPEATED type_name: "Feature"}}
message_type {name: "Features"
  field {name: "named" number: 1 label: LABEL_REPEATED type_name: "NamedEntry"}
  nested_type {name: "NamedEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type_name: "Feature"}}}
message_type {name: "FeatureLists"
  field {name: "named" number: 1 label: LABEL_REPEATED type_name: "NamedEntry"}
  nested_type {name: "NamedEntry" options {map_entry: true}
    field {name: "key" number: 1 type: TYPE_STRING}
    field {name: "value" number: 2 type_name: "FeatureList"}}}
message_type {name: "Example"
  field {name: "context" number: 1 type_name: "Features"}
  field {name: "lists" number: 2 type_name: "FeatureLists"}}
"""
_POOL = descriptor_pool.DescriptorPool()  # In a private pool, no name clashes with TensorFlow's.
_POOL.Add(text_format.Parse(_DESCRIPTOR, descriptor_pb2.FileDescriptorProto()))
parse = message_factory.GetMessageClass(_POOL.FindMessageTypeByName("Example")).FromString


def names(example: Any) -> list[str]:
    return sorted([*example.context.named, *example.lists.named])


def values(example: Any, name: str) -> list[Any] | None:
    """Returns a feature's values, or those of each step of a feature list."""
    if (feature := example.context.named.get(name)) is not None:
        return _feature_values(feature)
    if (steps := example.lists.named.get(name)) is None:
        return None
    lists = [_feature_values(step) for step in steps.feature]
    return [step[0] for step in lists] if set(map(len, lists)) == {1} else lists


def _feature_values(feature: Any) -> list[Any]:
    kind = feature.WhichOneof("kind")
    return getattr(feature, kind).value[:] if kind else []
