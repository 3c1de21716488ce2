"""Decodes UADP data messages with asyncua, and prints one line of JSON for each.

On SIGUSR1 it sends itself a datagram, which is printed as "mark" after all that came before.
"""

import argparse
import ipaddress
import json
import signal
import socket
import struct
import threading
from typing import Any

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.pubsub.uadp import MessageHeaderFlags, UadpDataSetVariant, UadpHeader, UadpNetworkMessage
from asyncua.ua.ua_binary import struct_to_binary

# Linux's number; Python has no name for it.
SO_TIMESTAMPNS = 35
TIMESPEC = struct.Struct("@ll")


def describe_value(value: Any) -> Any:
    if isinstance(value, list):
        return [describe_value(item) for item in value]
    if isinstance(value, ua.ExtensionObject):
        return {"type_id": value.TypeId.to_string(), "body": value.Body.hex()}
    if type(value) in ua.typeid_by_extension_objects:
        type_id = ua.typeid_by_extension_objects[type(value)]
        return describe_value(ua.ExtensionObject(type_id, struct_to_binary(value)))
    if isinstance(value, ua.NodeId):
        return value.to_string()
    return value.value if isinstance(value, ua.StatusCode) else value


def describe_field(field: ua.Variant) -> dict[str, Any]:
    return {"type": field.VariantType.name, "value": describe_value(field.Value)}


def describe(datagram: bytes) -> dict[str, Any]:
    buffer = Buffer(datagram)
    message = UadpNetworkMessage.from_binary(buffer)
    if len(buffer) > 0:
        raise ValueError(f"{len(buffer)} bytes are left over")
    if not all(isinstance(data_set, UadpDataSetVariant) for data_set in message.Payload):
        raise ValueError("not all data sets are key frames of Variants")
    return {
        "publisher_id": message.Header.PublisherId,
        "publisher_id_type": type(message.Header.PublisherId).__name__,
        "group_id": message.GroupHeader.WriterGroupId,
        "sequence": message.GroupHeader.SequenceNo,
        "data_sets": [
            {
                "writer_id": writer_id,
                "sequence": data_set.Header.SequenceNo,
                "year": data_set.Header.Timestamp.year,
                "fields": [describe_field(field) for field in data_set.Data],
            }
            for writer_id, data_set in zip(
                message.DataSetPayloadHeader, message.Payload, strict=True
            )
        ],
    }


def is_announcement(datagram: bytes) -> bool:
    return MessageHeaderFlags.DISCOVERYRESPONSE in UadpHeader.from_binary(Buffer(datagram))[0]


def send_marks(receiver: socket.socket) -> None:
    while signal.sigwait([signal.SIGUSR1]):
        receiver.sendto(b"mark", receiver.getsockname())


def listen(ip: str, port: int) -> None:
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    receiver.setsockopt(socket.SOL_SOCKET, SO_TIMESTAMPNS, 1)
    receiver.bind((ip, port))
    if ipaddress.ip_address(ip).is_multicast:
        on_any_interface = socket.inet_aton(ip) + socket.inet_aton("0.0.0.0")
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, on_any_interface)
    # A handler would not run if its signal came just before recvmsg blocks.
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    threading.Thread(target=send_marks, args=[receiver], daemon=True).start()
    print(json.dumps("listening"), flush=True)
    while True:
        datagram, ancillary, _, sender = receiver.recvmsg(65536, socket.CMSG_SPACE(TIMESPEC.size))
        seconds, nanoseconds = TIMESPEC.unpack(ancillary[0][2])
        arrival = {
            "arrival_ns": seconds * 10**9 + nanoseconds,
            "sender": f"{sender[0]}:{sender[1]}",
        }
        try:
            if is_announcement(datagram):
                continue
            line = "mark" if datagram == b"mark" else {"message": arrival | describe(datagram)}
        except Exception as error:  # asyncua has no one type for a malformed message.
            line = {"undecodable": f"{error!r} in {datagram.hex()}"}
        print(json.dumps(line, default=str), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ip")
    parser.add_argument("port", type=int)
    arguments = parser.parse_args()
    listen(arguments.ip, arguments.port)


if __name__ == "__main__":
    main()
