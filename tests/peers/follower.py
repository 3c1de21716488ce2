"""An asyncua client that fails over as Part 4 describes for a hot, non-transparent set.

It is given one server, and finds the rest through ServerUriArray and FindServers. It watches every
ServiceLevel, leaves a server only when that is no longer healthy, and reads one tag from the server
in use. Each line that it prints is a JSON array: "level", "use" or "value", a URL, and a number.
"""

import argparse
import asyncio
import json
import logging
from collections.abc import Callable

from asyncua import Client, ua

HEALTHY = 200
TIMEOUT_S = 30
INTERVAL_MS = 50


class Handler:
    def __init__(self, take: Callable[[int | None], None]) -> None:
        self.take = take

    def datachange_notification(self, _node: object, value: int | None, _data: object) -> None:
        self.take(value)


class Follower:
    def __init__(self, url: str, tag: str) -> None:
        self.in_use, self.tag = url, tag
        self.levels: dict[str, int] = {}

    async def watch(self, url: str) -> None:
        client = Client(url, TIMEOUT_S, watchdog_intervall=TIMEOUT_S)
        await client.connect()
        namespace = await client.get_namespace_index("urn:plantmesh:tags")
        for node_id, take in (
            (ua.NodeId(ua.ObjectIds.Server_ServiceLevel), self.take_level),
            (ua.NodeId(self.tag, namespace), self.take_value),
        ):
            handler = Handler(lambda value, take=take: take(url, value))
            subscription = await client.create_subscription(INTERVAL_MS, handler)
            await subscription.subscribe_data_change(client.get_node(node_id), queuesize=100)

    def take_level(self, url: str, level: int) -> None:
        self.levels[url] = level
        say("level", url, level)
        best = max(self.levels, key=self.levels.__getitem__)
        if self.levels.get(self.in_use, HEALTHY) < min(HEALTHY, self.levels[best]):
            self.in_use = best
            say("use", best, self.levels[best])

    def take_value(self, url: str, value: int | None) -> None:
        if url == self.in_use:
            say("value", url, value)


def say(kind: str, url: str, number: int | None) -> None:
    print(json.dumps([kind, url, number]), flush=True)


async def follow(url: str, tag: str) -> None:
    async with Client(url, TIMEOUT_S) as client:
        path = ["0:ServerRedundancy", "0:ServerUriArray"]
        uris = await (await client.nodes.server.get_child(path)).read_value()
    discovery = Client(url, TIMEOUT_S)
    await discovery.connect_sessionless()
    servers = [(await discovery.find_servers([uri]))[0] for uri in uris]
    await discovery.disconnect_sessionless()
    assert [server.ApplicationUri for server in servers] == uris
    follower = Follower(url, tag)
    await asyncio.gather(*(follower.watch(server.DiscoveryUrls[0]) for server in servers))
    await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url")
    parser.add_argument("tag")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(follow(arguments.url, arguments.tag))


if __name__ == "__main__":
    main()
