"""A PLC with many tags, each a Double that holds its own number. It prints a line once it listens."""

import argparse
import asyncio
import logging

from asyncua import Server, ua

# asyncua looks through all children of a folder to add one.
FOLDER_TAGS = 50


async def serve(endpoint: str, tags: int) -> None:
    server = Server()
    await server.init()
    server.set_endpoint(endpoint)
    server.set_security_policy([ua.SecurityPolicyType.NoSecurity])
    index = await server.register_namespace("urn:example:press")
    for first in range(0, tags, FOLDER_TAGS):
        folder = await server.nodes.objects.add_folder(index, f"DB{first // FOLDER_TAGS}")
        for number in range(first, min(tags, first + FOLDER_TAGS)):
            name = f"Tag{number}"
            await folder.add_variable(ua.NodeId(name, index), f"{index}:{name}", float(number))
    async with server:
        print("listening", flush=True)
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint")
    parser.add_argument("tags", type=int)
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve(arguments.endpoint, arguments.tags))


if __name__ == "__main__":
    main()
