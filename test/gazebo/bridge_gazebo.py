"""The Gazebo process of the test bridge. It runs on the Python of Gazebo's own environment.

Its argument is the bridge's configuration as JSON. Messages travel as JSON lines
[entry index, message] on standard input and output.
"""

import json
import sys
import threading
from importlib import import_module

from google.protobuf.json_format import MessageToDict, ParseDict
from gz.transport import Node

output_lock = threading.Lock()


def import_message_type(name):
    name = name.removeprefix("gz.msgs.")
    return getattr(import_module(f"gz.msgs.{name.lower()}_pb2"), name)


def create_forwarder(index):
    def forward_message(message):
        fields = MessageToDict(
            message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )
        with output_lock:
            print(json.dumps([index, fields]), flush=True)

    return forward_message


def main():
    node, publishers = Node(), {}
    for index, entry in enumerate(json.loads(sys.argv[1])):
        message_type, topic = import_message_type(entry["gz_type_name"]), entry["gz_topic_name"]
        if entry["direction"] == "GZ_TO_ROS":
            node.subscribe(message_type, topic, create_forwarder(index))
        else:
            publishers[index] = node.advertise(topic, message_type), message_type
    for line in sys.stdin:
        index, fields = json.loads(line)
        publisher, message_type = publishers[index]
        publisher.publish(ParseDict(fields, message_type()))


if __name__ == "__main__":
    main()
