"""A PLC that demands security and the user `gateway`, and advertises a name that does not resolve.

It keeps its files in a folder: it writes `own.der`, trusts only the client certificate in
`trusted.der`, and checks that one's dates unless there is a file `ignore-dates`. It prints a line
of JSON once it listens, and whenever its counts change.
"""

import argparse
import asyncio
import dataclasses
import json
import logging
import time
from datetime import datetime, timezone
from pathlib import Path

from asyncua import Server, ua
from asyncua.common.connection import SecureConnection
from asyncua.common.utils import ServiceError
from asyncua.crypto.permission_rules import User, UserRole
from asyncua.crypto.validator import CertificateValidator, CertificateValidatorOptions
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa

URI = "urn:example:press:plc"
ADVERTISED = "opc.tcp://plc-7.invalid:4840"
TOKEN_LIFETIME_MS = 1000


@dataclasses.dataclass
class Counts:
    thumbprint: str = ""
    logins: int = 0
    wrong_passwords: int = 0
    # Of the last secured channel.
    policy: str = ""
    # The most that one channel has had.
    renewals: int = 0
    early_renewals: int = 0

    def report(self) -> None:
        print(json.dumps(dataclasses.asdict(self)), flush=True)


counts = Counts()


class Users:
    def __init__(self, password: str) -> None:
        self.password = password

    def get_user(
        self, _server: object, username: str | None, password: str | None, certificate: bytes | None
    ) -> User | None:
        is_right = (username, password) == ("gateway", self.password)
        counts.logins += 1
        counts.wrong_passwords += not is_right
        counts.report()
        return User(role=UserRole.User) if is_right else None


def shorten_tokens() -> None:
    original = SecureConnection.open
    channels: dict[SecureConnection, list[float]] = {}

    def open_briefly(
        channel: SecureConnection, asked: ua.OpenSecureChannelParameters, server: object
    ) -> ua.OpenSecureChannelResult:
        asked.RequestedLifetime = TOKEN_LIFETIME_MS
        if asked.SecurityMode != ua.MessageSecurityMode.None_:
            times = channels.setdefault(channel, [])
            if times and (time.monotonic() - times[-1]) * 1000 < TOKEN_LIFETIME_MS / 2:
                counts.early_renewals += 1
            counts.renewals = max(counts.renewals, len(times))
            times.append(time.monotonic())
            counts.policy = channel.security_policy.URI.split("#")[1]
            counts.report()
        return original(channel, asked, server)

    SecureConnection.open = open_briefly


async def load_new_certificate(server: Server, folder: Path, last_year: int) -> None:
    key = rsa.generate_private_key(public_exponent=65537, key_size=2048)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, "Press 7")])
    dates = [datetime(year, 1, 1, tzinfo=timezone.utc) for year in (2001, last_year)]
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, *dates)
    names = x509.SubjectAlternativeName([x509.UniformResourceIdentifier(URI)])
    certificate = builder.add_extension(names, critical=False).sign(key, hashes.SHA256())
    counts.thumbprint = certificate.fingerprint(hashes.SHA1()).hex()
    (folder / "own.der").write_bytes(certificate.public_bytes(serialization.Encoding.DER))
    await server.load_certificate(folder / "own.der")
    server.iserver.private_key = key


async def serve(arguments: argparse.Namespace) -> None:
    folder: Path = arguments.folder
    folder.mkdir()

    async def check_client(shown: x509.Certificate, client: ua.ApplicationDescription) -> None:
        trusted = folder / "trusted.der"
        der = shown.public_bytes(serialization.Encoding.DER)
        if not trusted.exists() or trusted.read_bytes() != der:
            raise ServiceError(ua.StatusCodes.BadCertificateUntrusted)
        checks = CertificateValidatorOptions.EXT_VALIDATION
        checks |= CertificateValidatorOptions.PEER_CLIENT
        if (folder / "ignore-dates").exists():
            checks &= ~CertificateValidatorOptions.TIME_RANGE
        await CertificateValidator(checks)(shown, client)

    server = Server(user_manager=Users(arguments.password))
    await server.init()
    await server.set_application_uri(URI)
    server.set_endpoint(arguments.endpoint)
    server.set_match_discovery_endpoint_url(False)
    server.set_match_discovery_client_ip(False)
    server.set_security_policy([ua.SecurityPolicyType[name] for name in arguments.policies])
    server.set_identity_tokens([ua.UserNameIdentityToken])
    server.set_certificate_validator(check_client)
    await load_new_certificate(server, folder, arguments.last_year)
    shorten_tokens()
    index = await server.register_namespace("urn:example:press")
    await server.nodes.objects.add_variable(
        ua.NodeId("Serial", index), f"{index}:Serial", arguments.serial, ua.VariantType.Int64
    )
    async with server:
        for endpoint in server.iserver.endpoints:
            endpoint.EndpointUrl = ADVERTISED
            endpoint.Server.DiscoveryUrls = [ADVERTISED]
        counts.report()
        await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("endpoint")
    parser.add_argument("folder", type=Path)
    parser.add_argument("password")
    parser.add_argument("serial", type=int, help="the value of its one tag")
    parser.add_argument("last_year", type=int, help="when its certificate expires")
    parser.add_argument("policies", nargs="+", help="names of asyncua's SecurityPolicyType")
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(serve(parser.parse_args()))


if __name__ == "__main__":
    main()
