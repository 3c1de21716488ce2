"""Prints what each UADP datagram holds as a line of JSON, whatever its kind.

asyncua decodes the headers, DataSetMessages and metadata. It lacks the framing of chunks and of
announcements, so that is read here. On SIGUSR1 it sends PROBE, given in hex, to its multicast group.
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
from asyncua.pubsub import uadp
from asyncua.ua.ua_binary import Primitives, struct_from_binary
from subscriber import describe_field

# Linux's number; Python has no name for it.
IP_RECVTTL = 12
KINDS = ["key", "delta", "event", "keep-alive"]
ENCODINGS = ["variant", "raw", "data-value"]
Flags = uadp.MessageHeaderFlags


def describe_item(index: int, item: Any) -> dict[str, Any]:
    if isinstance(item, uadp.DeltaVariant | uadp.DeltaDataValue):
        return describe_item(item.No, item.Value)
    if isinstance(item, ua.DataValue):
        details = {"status": item.StatusCode.value, "has_time": item.SourceTimestamp is not None}
        return describe_item(index, item.Value) | details
    return {"index": index} | describe_field(item)


def describe_data_set(writer_id: int, data: Buffer) -> dict[str, Any]:
    flags, header = uadp.UadpDataSetMessageHeader.from_binary(data.copy())
    [message] = uadp._unpack_payload(data, 1)
    if len(data) > 0:
        raise ValueError(f"{len(data)} bytes are left over")
    body = getattr(message, "Data", [])
    is_raw = isinstance(body, bytes)
    return {
        "writer_id": writer_id,
        "kind": KINDS[flags >> 8 & 0x0F],
        "encoding": ENCODINGS[flags >> 1 & 0x03],
        "sequence": header.SequenceNo,
        "status": header.Status,
        "version": [header.CfgMajorVersion, header.CfgMinorVersion],
        "fields": [] if is_raw else [describe_item(*item) for item in enumerate(body)],
        "raw": list(body) if is_raw else [],
    }


def describe_announcement(data: Buffer) -> dict[str, Any]:
    kind, _counter = struct.unpack("<BH", data.read(3))
    answer = struct_from_binary(uadp.UadpDataSetMetaDataResp, data)
    if kind != uadp.InformationType.DataSetMetaData or not answer.Status.is_good() or len(data) > 0:
        raise ValueError("not a whole metadata announcement")
    version = answer.MetaData.ConfigurationVersion
    return {
        "writer_id": answer.DataSetWriterId,
        "name": answer.MetaData.Name,
        "version": [version.MajorVersion, version.MinorVersion],
        "fields": [[it.Name, ua.VariantType(it.BuiltInType).name] for it in answer.MetaData.Fields],
    }


class Decoder:
    def __init__(self) -> None:
        self.pieces: dict[tuple[int | None, int], bytes] = {}

    def reassemble(self, writer_id: int | None, data: Buffer) -> Buffer | None:
        number, offset, total = struct.unpack("<HII", data.read(10))
        before = self.pieces.pop((writer_id, number), b"")
        whole = before[:offset] + Primitives.Bytes.unpack(data)
        if len(before) < offset:
            raise ValueError("a chunk is missing")
        if len(whole) == total:
            return Buffer(whole)
        self.pieces[writer_id, number] = whole
        return None

    def describe(self, data: Buffer) -> dict[str, Any]:
        flags, header = uadp.UadpHeader.from_binary(data)
        line: dict[str, Any] = {"publisher_id": header.PublisherId, "data_sets": []}
        line["is_chunk"] = Flags.CHUNK in flags
        if Flags.DISCOVERYRESPONSE in flags:
            if data.read(6) != bytes(6):
                raise ValueError("the security header is not empty")
            whole = self.reassemble(None, data) if line["is_chunk"] else data
            return line | {"metadata": describe_announcement(whole) if whole else None}
        group = uadp.UadpGroupHeader.from_binary(data)
        line |= {"group_id": group.WriterGroupId, "sequence": group.SequenceNo}
        count = 1 if line["is_chunk"] else Primitives.Byte.unpack(data)
        writer_ids = struct.unpack(f"<{count}H", data.read(2 * count))
        if count > 1:
            sizes = struct.unpack(f"<{count}H", data.read(2 * count))
            bodies = [Buffer(data.read(size)) for size in sizes]
        else:
            bodies = [self.reassemble(writer_ids[0], data) if line["is_chunk"] else data]
        pairs = zip(writer_ids, bodies, strict=True)
        return line | {"data_sets": [describe_data_set(id, body) for id, body in pairs if body]}


def send_probes(probe: bytes, group: tuple[str, int]) -> None:
    sender = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    sender.setsockopt(socket.IPPROTO_IP, socket.IP_MULTICAST_LOOP, 0)
    while signal.sigwait([signal.SIGUSR1]):
        sender.sendto(probe, group)


def listen(ip: str, port: int, probe: bytes) -> None:
    receiver = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
    receiver.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4 << 20)
    receiver.setsockopt(socket.IPPROTO_IP, IP_RECVTTL, 1)
    if ipaddress.ip_address(ip).is_multicast:
        # Only in a network namespace. It hears broadcasts too.
        receiver.bind(("0.0.0.0", port))
        on_any_interface = socket.inet_aton(ip) + socket.inet_aton("0.0.0.0")
        receiver.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, on_any_interface)
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
        threading.Thread(target=send_probes, args=[probe, (ip, port)], daemon=True).start()
    else:
        receiver.bind((ip, port))
    print("listening", flush=True)
    decoder = Decoder()
    while True:
        datagram, ancillary, _, sender = receiver.recvmsg(65536, socket.CMSG_SPACE(4))
        [ttl] = struct.unpack("@i", ancillary[0][2])
        line = {"sender": f"{sender[0]}:{sender[1]}", "size": len(datagram), "ttl": ttl}
        print(json.dumps(line | decoder.describe(Buffer(datagram))), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("ip")
    parser.add_argument("port", type=int)
    parser.add_argument("probe", type=bytes.fromhex)
    arguments = parser.parse_args()
    listen(arguments.ip, arguments.port, arguments.probe)


if __name__ == "__main__":
    main()
