"""A PLC that is hard to browse: odd names, loops, small limits and one continuation point.

It prints a line of JSON once it listens and after each request that is of note: how often each
obstacle has been met.
"""

import argparse
import asyncio
import collections
import itertools
import json
import logging

from asyncua import Node, Server, ua
from asyncua.common.utils import ServiceError
from asyncua.server.internal_session import InternalSession
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import struct_from_binary

NAMESPACE = "urn:example:a;b%"
PAGE_REFERENCES = 7
CONTINUATION_POINTS = 1
STATED_NODES_PER_BROWSE = 40
NODES_PER_BROWSE = 12
NODES_PER_READ = 50
REFERENCES_PER_RESPONSE = 24
BROWSE_NEXT = ua.NodeId(ua.ObjectIds.BrowseNextRequest_Encoding_DefaultBinary)

met: collections.Counter[str] = collections.Counter()
points: dict[bytes, list[ua.ReferenceDescription]] = {}
point_numbers = itertools.count()


def note(obstacle: str) -> None:
    met[obstacle] += 1
    print(json.dumps(met), flush=True)


def page(references: list[ua.ReferenceDescription]) -> ua.BrowseResult:
    result = ua.BrowseResult()
    if len(references) > PAGE_REFERENCES:
        if len(points) == CONTINUATION_POINTS:
            note("no continuation point")
            result.StatusCode = ua.StatusCode(ua.StatusCodes.BadNoContinuationPoints)
            return result
        result.ContinuationPoint = str(next(point_numbers)).encode()
        points[result.ContinuationPoint] = references[PAGE_REFERENCES:]
    result.References = references[:PAGE_REFERENCES]
    return result


def add_obstacles() -> None:
    browse, read = InternalSession.browse, InternalSession.read
    process = UaProcessor._process_message

    async def paged_browse(
        session: InternalSession, asked: ua.BrowseParameters
    ) -> list[ua.BrowseResult]:
        if len(asked.NodesToBrowse) > STATED_NODES_PER_BROWSE:
            note("stated limit ignored")
        if len(asked.NodesToBrowse) > NODES_PER_BROWSE:
            note("browse too large")
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        note("browse")
        listings = [result.References for result in await browse(session, asked)]
        if sum(len(listing[:PAGE_REFERENCES]) for listing in listings) > REFERENCES_PER_RESPONSE:
            note("response too large")
            raise ServiceError(ua.StatusCodes.BadResponseTooLarge)
        results = [page(listing) for listing in listings]
        for node, result in zip(asked.NodesToBrowse, results):
            if node.NodeId.Identifier == "Locked":
                result.StatusCode = ua.StatusCode(ua.StatusCodes.BadUserAccessDenied)
            if node.NodeId.Identifier == "Endless":
                result.ContinuationPoint = b"endless"
        return results

    async def small_read(session: InternalSession, asked: ua.ReadParameters) -> list[ua.DataValue]:
        if len(asked.NodesToRead) > NODES_PER_READ:
            note("read too large")
            raise ServiceError(ua.StatusCodes.BadTooManyOperations)
        return await read(session, asked)

    async def with_browse_next(
        processor: UaProcessor,
        kind: ua.NodeId,
        header: ua.RequestHeader,
        sequence: ua.SequenceHeader,
        body: ua.utils.Buffer,
    ) -> bool:
        if kind != BROWSE_NEXT:
            return await process(processor, kind, header, sequence, body)
        note("next page")
        response = ua.BrowseNextResponse()
        for point in struct_from_binary(ua.BrowseNextParameters, body).ContinuationPoints:
            endless = ua.BrowseResult(ContinuationPoint=point)
            response.Parameters.Results.append(
                endless if point == b"endless" else page(points.pop(point))
            )
        processor.send_response(header.RequestHandle, sequence, response)
        return True

    InternalSession.browse, InternalSession.read = paged_browse, small_read
    UaProcessor._process_message = with_browse_next


async def populate(server: Server) -> None:
    index = await server.register_namespace(NAMESPACE)
    objects = server.nodes.objects

    async def folder(parent: Node, name: str) -> Node:
        return await parent.add_folder(ua.NodeId(name, index), ua.QualifiedName(name, index))

    async def variable(
        parent: Node, name: str, identifier: str | int, data_type: ua.NodeId | None = None
    ) -> Node:
        node, browse_name = ua.NodeId(identifier, index), ua.QualifiedName(name, index)
        return await parent.add_variable(node, browse_name, 0.5, datatype=data_type)

    line = await folder(objects, "Line")
    force = await variable(line, "Force", "Force")
    await force.add_property(ua.NodeId("Unit", index), f"{index}:Unit", "kN")
    await variable(force, "Peak", '"DB1"."Peak, kN"')
    await variable(line, "In/Out\x1b[2J", 7)
    await variable(line, "Twin", 8)
    await variable(line, "Twin", 9)
    await variable(line, "Padded", "Padded ")
    await (await variable(line, "Secret", "Secret")).unset_attr_bit(
        ua.AttributeIds.UserAccessLevel, ua.AccessLevel.CurrentRead
    )
    await variable(objects, "=1+1", 10)
    await variable(await folder(line, "Locked"), "Hidden", "Hidden")
    inner = await folder(line, "Inner")
    await inner.add_reference(line, ua.ObjectIds.HasComponent)
    await inner.add_reference(force, ua.ObjectIds.Organizes)
    await folder(server.get_node(ua.ObjectIds.ViewsFolder), "Endless")

    types = await folder(objects, "Types")
    unsigned = server.get_node(ua.ObjectIds.UInt16)
    word = await unsigned.add_data_type(ua.NodeId("WORD", index), f"{index}:WORD")
    await variable(types, "Word", 11, word.nodeid)
    for name in ["Duration", "ServerState", "Number", "Range"]:
        await variable(types, name, name, ua.NodeId(getattr(ua.ObjectIds, name)))

    for block in range(5):
        parent = await folder(objects, f"DB{block}")
        for number in range(20):
            await variable(parent, f"T{number:02}", f"DB{block}.T{number:02}")

    limit = ua.ObjectIds.Server_ServerCapabilities_OperationLimits_MaxNodesPerBrowse
    await server.get_node(limit).write_value(STATED_NODES_PER_BROWSE, ua.VariantType.UInt32)


async def serve(endpoint: str) -> None:
    server = Server()
    await server.init()
    server.set_endpoint(endpoint)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    await populate(server)
    async with server:
        add_obstacles()
        note("listening")
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint")
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve(parser.parse_args().endpoint))


if __name__ == "__main__":
    main()
