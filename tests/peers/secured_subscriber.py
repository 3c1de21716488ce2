"""Verifies and decrypts UADP datagrams, with keys that it gets over OPC UA when it meets a token.

It prints "listening", and then a line of JSON for each datagram. It ends at the first that is not
secured as Part 14 says. The groups are those of the PublisherIds 1, 2 and so on.
"""

import argparse
import asyncio
import hmac
import json
import logging
import socket
import struct
from typing import Any

from asyncua import ua
from asyncua.common.utils import Buffer
from asyncua.pubsub.uadp import UadpNetworkMessage
from client import Peer
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes

AES_KEY_BYTES = {"PubSub-Aes128-CTR": 16, "PubSub-Aes256-CTR": 32}
SECURITY_HEADER = struct.Struct("<BIB8s")


def security_header_offset(datagram: bytes) -> int:
    """Of a message that has a UInt16 PublisherId, and no class id or promoted fields."""
    flags, extended = datagram[:2]
    assert flags & 0x9F == 0x91 and extended & 0x1F == 0x11, datagram.hex()
    at = 5 if extended & 0x80 else 4
    if flags & 0x20:
        at += 1 + sum(size for bit, size in [(1, 2), (2, 4), (4, 2), (8, 2)] if datagram[at] & bit)
    if flags & 0x40:
        at += 1 + 2 * datagram[at]
    return at + (8 if extended & 0x20 else 0) + (2 if extended & 0x40 else 0)


class Keys:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.known: dict[tuple[str, int], bytes] = {}

    async def get(self, group: str, token: int) -> bytes:
        # The server may hear of new keys a moment after the publisher.
        while (group, token) not in self.known:
            answer = await self.peer.security_keys(group, token, 1000)
            for offset, key in enumerate(answer["keys"]):
                data = bytes.fromhex(key)
                assert len(data) == 36 + AES_KEY_BYTES[answer["policy"].split("#")[1]]
                assert self.known.setdefault((group, answer["first_token"] + offset), data) == data
            await asyncio.sleep(0.02)
        return self.known[group, token]


async def unseal(datagram: bytes, groups: list[str], keys: Keys) -> dict[str, Any]:
    at, has_second_flags = security_header_offset(datagram), datagram[1] & 0x80 != 0
    [publisher] = struct.unpack_from("<H", datagram, 3 if has_second_flags else 2)
    flags, token, nonce_length, nonce = SECURITY_HEADER.unpack_from(datagram, at)
    assert flags in (1, 3) and nonce_length == 8, datagram.hex()
    key = await keys.get(groups[publisher], token)
    assert hmac.digest(key[:32], datagram[:-32], "sha256") == datagram[-32:], "a wrong signature"
    payload = datagram[at + SECURITY_HEADER.size : -32]
    if flags & 2:
        counter = key[-4:] + nonce + struct.pack(">I", 1)
        payload = Cipher(algorithms.AES(key[32:-4]), modes.CTR(counter)).decryptor().update(payload)
    count = None
    # Otherwise it is an announcement.
    if not has_second_flags:
        plain = bytes([datagram[0], datagram[1] & ~0x10]) + datagram[2:at] + payload
        [data_set] = UadpNetworkMessage.from_binary(Buffer(plain)).Payload
        fields = getattr(data_set, "Data", [])
        count = next((f.Value for f in fields if f.VariantType == ua.VariantType.Int64), None)
    return {
        "publisher": publisher,
        "is_encrypted": flags == 3,
        "token": token,
        "key": key.hex(),
        "nonce": nonce.hex(),
        "count": count,
    }


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("key_service")
    parser.add_argument("certificate")
    parser.add_argument("groups", nargs="+")
    arguments = parser.parse_args()
    peer = Peer()
    await peer.connect(arguments.key_service, {"certificate": arguments.certificate})
    keys, listener = Keys(peer), socket.socket(type=socket.SOCK_DGRAM)
    listener.bind(("127.0.0.1", arguments.port))
    listener.setblocking(False)
    print("listening", flush=True)
    while True:
        datagram = await asyncio.get_running_loop().sock_recv(listener, 1 << 16)
        message = await unseal(datagram, ["", *arguments.groups], keys)
        print(json.dumps(message), flush=True)


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(main())
