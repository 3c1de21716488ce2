"""An outside security key service, which demands encryption and the user `gateway`.

Its group `line` is sound, `weak` has the policy Aes128, and `long` has keys of 76 bytes. Once it
listens it prints "listening", and then a line of JSON for each answer with the keys of `line`.
"""

import argparse
import asyncio
import collections
import json
import logging
import os
import time
from pathlib import Path

from asyncua import Server, ua
from secure_plc import URI, Users, counts, load_new_certificate

LIFETIME_S = 2.0
FIRST_TOKEN = 700
GROUPS = {"line": (256, 68), "weak": (128, 52), "long": (256, 76)}

started = time.monotonic()
keys: dict[int, bytes] = collections.defaultdict(lambda: os.urandom(76))


async def get_security_keys(
    _parent: ua.NodeId, group: ua.Variant, _token: ua.Variant, count: ua.Variant
) -> list[ua.Variant] | ua.StatusCode:
    if group.Value not in GROUPS:
        return ua.StatusCode(ua.StatusCodes.BadNotFound)
    bits, length = GROUPS[group.Value]
    turn, age = divmod(time.monotonic() - started, LIFETIME_S)
    first = FIRST_TOKEN + int(turn)
    given = {token: keys[token][:length] for token in range(first, first + count.Value)}
    if group.Value == "line":
        print(json.dumps({token: key.hex() for token, key in given.items()}), flush=True)
    return [
        ua.Variant(f"http://opcfoundation.org/UA/SecurityPolicy#PubSub-Aes{bits}-CTR"),
        ua.Variant(first, ua.VariantType.UInt32),
        ua.Variant(list(given.values()), ua.VariantType.ByteString),
        ua.Variant((LIFETIME_S - age) * 1000),
        ua.Variant(LIFETIME_S * 1000),
    ]


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint")
    parser.add_argument("folder", type=Path)
    parser.add_argument("password")
    arguments = parser.parse_args()
    counts.report = lambda: None
    server = Server(user_manager=Users(arguments.password))
    await server.init()
    await server.set_application_uri(URI)
    server.set_endpoint(arguments.endpoint)
    server.set_security_policy([ua.SecurityPolicyType.Basic256Sha256_SignAndEncrypt])
    server.set_identity_tokens([ua.UserNameIdentityToken])
    await load_new_certificate(server, arguments.folder, 2099)
    method = server.get_node(ua.ObjectIds.PublishSubscribe_GetSecurityKeys)
    server.link_method(method, get_security_keys)
    async with server:
        print("listening", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(main())
