"""A stand-in PLC: an asyncua server with a counter and constants of several types.

Once it listens, it prints a line of JSON just before it serves each count: the count, the ids of
its subscriptions, and how many requests have created, changed or deleted monitored items.
"""

import argparse
import asyncio
import itertools
import json
import logging

from asyncua import Server, ua
from asyncua.common.callback import CallbackType

NAMESPACE = "urn:example:press"
COUNT_PERIOD_S = 0.02


async def serve(endpoint: str, first_count: int) -> None:
    server = Server()
    await server.init()
    server.set_endpoint(endpoint)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    # Moves the index of the real namespace, so that a client has to look it up.
    await server.register_namespace("urn:example:unused")
    index = await server.register_namespace(NAMESPACE)

    values = {
        "Count": ua.Variant(first_count, ua.VariantType.Int64),
        "Force": ua.Variant(1234.5678, ua.VariantType.Double),
        "Running": ua.Variant(True, ua.VariantType.Boolean),
        "Offset": ua.Variant(-321, ua.VariantType.Int16),
        "Recipe": ua.Variant("Tür 7", ua.VariantType.String),
        "Profile": ua.Variant([0.5, -1.25, 8.0], ua.VariantType.Float),
    }
    for name, value in values.items():
        await server.nodes.objects.add_variable(ua.NodeId(name, index), f"{index}:{name}", value)

    await server.get_node(ua.NodeId("Force", index)).set_writable()

    item_requests: list[object] = []
    for kind in (
        CallbackType.ItemSubscriptionCreated,
        CallbackType.ItemSubscriptionModified,
        CallbackType.ItemSubscriptionDeleted,
    ):
        server.subscribe_server_callback(kind, lambda event, _: item_requests.append(event))

    counter = server.get_node(ua.NodeId("Count", index))
    async with server:
        for count in itertools.count(first_count):
            ids = sorted(server.iserver.subscription_service.subscriptions)
            subscriptions = {"ids": ids, "item_requests": len(item_requests)}
            print(json.dumps([count, subscriptions]), flush=True)
            await counter.write_value(ua.Variant(count, ua.VariantType.Int64))
            await asyncio.sleep(COUNT_PERIOD_S)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint")
    parser.add_argument("first_count", type=int)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve(arguments.endpoint, arguments.first_count))


if __name__ == "__main__":
    main()
