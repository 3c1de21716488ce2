"""A stand-in PLC whose tags are arrays, structures and enumerations.

Every instance uses the same type ids, whatever the fields of its `Point`. Once it listens, it
prints those ids, and each value both decoded and as a subscriber without types would see it.
"""

import argparse
import asyncio
import json
import logging
from typing import Any

from asyncua import Server, ua
from asyncua.common.structures104 import new_enum, new_struct
from asyncua.common.structures104 import new_struct_field as field
from asyncua.common.utils import ServiceError
from asyncua.ua.ua_binary import struct_to_binary

from client import plain

NODES_PER_READ_MAX = 7

Type = ua.VariantType


async def define_types(server: Server, index: int, coordinate: Type) -> None:
    mode = await new_enum(server, index, "Mode", ["Idle", "Heating", "Fault"])
    word = await server.get_node(ua.ObjectIds.UInt16).add_data_type(index, "WORD")
    fields = [field("X", coordinate), field("Y", coordinate)]
    point, _ = await new_struct(server, index, "Point", fields)
    fields = [field("Text", Type.String), field("Number", Type.Int32)]
    choice, _ = await new_struct(server, index, "Choice", fields, is_union=True)
    await new_struct(server, index, "Alarm", [field("Code", Type.UInt32)])
    fields = [
        field("Name", Type.String),
        field("Mode", mode),
        field("Flags", word),
        field("Path", point, array=True),
        field("Choice", choice),
        field("Limit", Type.Double, optional=True),
        field("Home", point, optional=True),
    ]
    await new_struct(server, ua.NodeId('DT_"Step"', index), f"{index}:Step", fields)
    await server.load_data_type_definitions()


def make_tags(index: int, coordinate: Type) -> dict[str, tuple[ua.Variant, ua.NodeId | None]]:
    def structure(value: object) -> ua.Variant:
        return ua.Variant(value, Type.ExtensionObject)

    number = float if coordinate == Type.Float else int
    points = [ua.Point(X=number(n), Y=number(-n)) for n in range(1, 5)]
    choice = ua.Choice()
    choice.Number = 7
    step = ua.Step(
        Name="Tür 7", Mode=ua.Mode.Fault, Flags=0x8001, Path=points, Choice=choice, Home=points[3]
    )
    undefined = ua.ExtensionObject(ua.NodeId(9999, index), b"\x00\xff\x01")
    return {
        "Point": (structure(points[0]), ua.Point.data_type),
        "Step": (structure(step), ua.Step.data_type),
        "Choice": (structure(choice), ua.Choice.data_type),
        "Points": (structure(points), ua.Point.data_type),
        "Grid": (structure([points[:2], points[2:]]), ua.Point.data_type),
        "Anything": (structure(ua.Alarm(Code=42)), ua.NodeId(ua.ObjectIds.BaseDataType)),
        "Range": (structure(ua.Range(0.0, 2.5)), ua.NodeId(ua.ObjectIds.Range)),
        "Undefined": (structure(undefined), ua.NodeId(ua.ObjectIds.Structure)),
        "Mode": (ua.Variant(1, Type.Int32), ua.Mode.data_type),
        "Count": (ua.Variant(5, Type.Int32), None),
        "Matrix": (ua.Variant([[1, 2, 3], [4, 5, 6]], Type.Int16), None),
        "Texts": (ua.Variant(["a", "", "ü"], Type.String), None),
        "Empty": (ua.Variant([], Type.Double), None),
        "Node": (ua.Variant(ua.NodeId(17, index), Type.NodeId), None),
    }


def undecoded(value: Any) -> Any:
    if isinstance(value, list):
        return [undecoded(item) for item in value]
    if isinstance(value, ua.ExtensionObject):
        return {"body": value.Body.hex()}
    if type(value) in ua.typeid_by_extension_objects:
        return {"body": struct_to_binary(value).hex()}
    return plain(value)


def watch_reads(server: Server) -> None:
    """Refuses large reads, as a small PLC does, and prints each tag whose type is asked for."""
    read = server.iserver.attribute_service.read

    def limited(request: ua.ReadParameters) -> list[ua.DataValue]:
        if len(request.NodesToRead) > NODES_PER_READ_MAX:
            print("refused", flush=True)
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        for item in request.NodesToRead:
            if item.AttributeId == ua.AttributeIds.DataType:
                print(item.NodeId.Identifier, flush=True)
        return read(request)

    server.iserver.attribute_service.read = limited


async def serve(endpoint: str, coordinate: Type, shift: int) -> None:
    server = Server()
    await server.init()
    server.set_endpoint(endpoint)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    for number in range(shift):
        await server.register_namespace(f"urn:example:unused:{number}")
    index = await server.register_namespace("urn:example:plc")
    await define_types(server, index, coordinate)
    tags = make_tags(index, coordinate)
    for name, (value, data_type) in tags.items():
        node = ua.NodeId(name, index)
        await server.nodes.objects.add_variable(node, f"{index}:{name}", value, datatype=data_type)
    report = {
        "index": index,
        "point_encoding": ua.typeid_by_extension_objects[ua.Point].Identifier,
        "decoded": {name: plain(value.Value) for name, (value, _) in tags.items()},
        "undecoded": {name: undecoded(value.Value) for name, (value, _) in tags.items()},
    }
    async with server:
        print(json.dumps(report), flush=True)
        watch_reads(server)
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint")
    parser.add_argument("coordinate", help="the type of a Point's fields")
    parser.add_argument("shift", type=int, help="how many namespaces come before its own")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve(arguments.endpoint, Type[arguments.coordinate], arguments.shift))


if __name__ == "__main__":
    main()
