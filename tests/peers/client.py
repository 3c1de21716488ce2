"""An asyncua client that takes orders.

Each line of standard input is a JSON array: a method of `Peer`, then its arguments. Each is
answered by a line with "ok" or "error". Lines with "change" come from subscriptions at any time.
Node ids are text, and may name their namespace with `nsu=`.
"""

import asyncio
import dataclasses
import json
import logging
import socket
import sys
from datetime import datetime, timezone
from enum import Enum
from pathlib import Path
from typing import Any

from asyncua import Client, ua
from asyncua.crypto import cert_gen, security_policies
from cryptography.x509.oid import ExtendedKeyUsageOID

TIMEOUT_S = 30
BATCH = 1000
ATTRIBUTES = (
    "NodeClass BrowseName DisplayName DataType ValueRank ArrayDimensions AccessLevel "
    "UserAccessLevel Historizing EventNotifier WriteMask"
).split()

Json = Any


def plain(value: object) -> Json:
    if isinstance(value, (ua.NodeId, ua.QualifiedName)):
        return value.to_string()
    if isinstance(value, ua.LocalizedText):
        return value.Text
    if isinstance(value, ua.StatusCode):
        return value.name
    if isinstance(value, Enum):
        return value.name
    if isinstance(value, datetime):
        return value.isoformat(timespec="microseconds")
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, list):
        return [plain(item) for item in value]
    if dataclasses.is_dataclass(value):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    return value


def reading(data: ua.DataValue) -> Json:
    variant = data.Value or ua.Variant()
    return {
        "value": plain(variant.Value),
        "data_type": variant.VariantType.name,
        # The low bits are flags, such as that of a queue's overflow.
        "status": ua.StatusCode(data.StatusCode.value & 0xFFFF0000).name,
        "flags": data.StatusCode.value & 0xFFFF,
        "source_time": plain(data.SourceTimestamp),
        "server_time": plain(data.ServerTimestamp),
    }


def say(**line: Json) -> None:
    print(json.dumps(line, default=str), flush=True)


class Peer:
    client: Client
    namespaces: list[str]

    def __init__(self) -> None:
        self.labels: list[str] = []
        self.items: dict[str, tuple[int, int]] = {}

    async def connect(self, url: str, login: dict[str, Json]) -> None:
        self.client = Client(url, timeout=TIMEOUT_S, watchdog_intervall=TIMEOUT_S)
        if certificate := login.get("certificate"):
            self.client.application_uri = f"urn:example:client:{Path(certificate).stem}"
            der, key = Path(certificate), Path(certificate).with_suffix(".pem")
            if not der.exists():
                usage = [ExtendedKeyUsageOID.CLIENT_AUTH]
                await cert_gen.setup_self_signed_certificate(
                    key, der, self.client.application_uri, socket.gethostname(), usage, {}
                )
            name = login.get("policy") or "Basic256Sha256"
            policy = getattr(security_policies, f"SecurityPolicy{name}")
            mode = ua.MessageSecurityMode[login.get("mode") or "SignAndEncrypt"]
            await self.client.set_security(
                policy, str(der), str(key), mode=mode, certificate_chain=login.get("chain")
            )
        if claimed := login.get("uri"):
            self.client.application_uri = claimed
        if chain := login.get("chain"):
            self.add_to_session_request(b"".join(Path(file).read_bytes() for file in chain))
        if user := login.get("user"):
            self.client.set_user(user[0])
            self.client.set_password(user[1])
        await self.client.connect()
        self.namespaces = await self.client.get_namespace_array()

    def add_to_session_request(self, issuers: bytes) -> None:
        """As other clients do. asyncua sends them only when it opens the channel."""
        create = self.client.uaclient.create_session

        async def with_issuers(request: ua.CreateSessionParameters) -> ua.CreateSessionResult:
            request.ClientCertificate += issuers
            return await create(request)

        self.client.uaclient.create_session = with_issuers

    async def drop_user(self) -> None:
        self.client._username = self.client._password = None
        await self.client.activate_session()

    async def disconnect(self) -> None:
        await self.client.disconnect()

    async def load_types(self) -> None:
        await self.client.load_data_type_definitions()

    async def endpoints(self, url: str) -> Json:
        return plain(await Client(url, TIMEOUT_S).connect_and_get_server_endpoints())

    async def servers(self, url: str) -> Json:
        return plain(await Client(url, TIMEOUT_S).connect_and_find_servers())

    async def servers_on_channel(self) -> Json:
        return plain(await self.client.find_servers())

    async def renew(self, without_security: str = "") -> None:
        if without_security:
            connection = self.client.uaclient.protocol._connection
            connection.security_policy = security_policies.SecurityPolicyNone()
            return await self.client.open_secure_channel(renew=True)
        # The second request follows the first, still under the old token.
        await asyncio.gather(self.client.open_secure_channel(renew=True), self.servers_on_channel())

    def node_id(self, text: str) -> ua.NodeId:
        if text.startswith("nsu="):
            uri, identifier = text[len("nsu=") :].split(";", 1)
            text = f"ns={self.namespaces.index(uri)};{identifier}"
        return ua.NodeId.from_string(text)

    def read_value_id(self, node: str, attribute: str, index_range: str | None) -> ua.ReadValueId:
        return ua.ReadValueId(self.node_id(node), ua.AttributeIds[attribute], index_range)

    async def read(self, nodes: list[str], attribute: str, index_range: str | None) -> Json:
        return await self.read_all([self.read_value_id(n, attribute, index_range) for n in nodes])

    async def read_all(self, ids: list[ua.ReadValueId]) -> list[Json]:
        results = []
        for start in range(0, len(ids), BATCH):
            request = ua.ReadParameters(0, ua.TimestampsToReturn.Both, ids[start : start + BATCH])
            results += await self.client.uaclient.read(request)
        return [reading(result) for result in results]

    async def write(
        self, node: str, data_type: str, value: Json, status: str = "Good", time: str = ""
    ) -> str:
        variant = ua.Variant(value, ua.VariantType[data_type])
        source_time = datetime.fromisoformat(time) if time else datetime.now(timezone.utc)
        data = ua.DataValue(variant, ua.StatusCode(getattr(ua.StatusCodes, status)), source_time)
        order = ua.WriteValue(self.node_id(node), ua.AttributeIds.Value, None, data)
        return (await self.client.uaclient.write(ua.WriteParameters([order])))[0].name

    async def call(self, node: str, method: str) -> str:
        request = ua.CallMethodRequest(self.node_id(node), self.node_id(method), [])
        return (await self.client.uaclient.call([request]))[0].StatusCode.name

    async def security_keys(self, group: str, token: int, count: int) -> Json:
        numbers = [ua.Variant(number, ua.VariantType.UInt32) for number in (token, count)]
        answer = await self.client.get_node("i=14443").call_method(ua.NodeId(15215), group, *numbers)
        return dict(zip(["policy", "first_token", "keys", "left", "lifetime"], plain(answer)))

    async def security_group(self, group: str) -> Json:
        return plain(await self.client.get_node("i=14443").call_method(ua.NodeId(15440), group))

    async def references(self, node: str, page: int = 0) -> list[Json]:
        """All of them, in both directions, fetched `page` at a time."""
        wanted = ua.BrowseDescription(
            self.node_id(node), ua.BrowseDirection.Both, ua.NodeId(), True, 0, 0x3F
        )
        request = ua.BrowseParameters(RequestedMaxReferencesPerNode=page, NodesToBrowse=[wanted])
        request.View.Timestamp = ua.get_win_epoch()
        [result] = await self.client.uaclient.browse(request)
        found = []
        while True:
            result.StatusCode.check()
            assert page == 0 or len(result.References) <= page
            found += result.References
            if not result.ContinuationPoint:
                return plain(found)
            more = ua.BrowseNextParameters(False, [result.ContinuationPoint])
            [result] = await self.client.uaclient.browse_next(more)

    async def tree(self, root: str) -> Json:
        """The attributes and references of every node from `root` down, by browse path."""
        nodes, waiting = {}, [("", self.client.get_node(self.node_id(root)))]
        while waiting:
            path, node = waiting.pop()
            text = node.nodeid.to_string()
            values = await self.read_all([self.read_value_id(text, a, None) for a in ATTRIBUTES])
            attributes = zip(ATTRIBUTES, values)
            nodes[path] = {a: read["value"] for a, read in attributes if read["status"] == "Good"}
            nodes[path] |= {"NodeId": text, "References": await self.references(text)}
            for child in await node.get_children_descriptions():
                child_path = f"{path}/{child.BrowseName.to_string()}"
                waiting.append((child_path, self.client.get_node(child.NodeId)))
        return nodes

    async def translate(self, start: str, names: list[str]) -> str:
        return plain((await self.client.get_node(self.node_id(start)).get_child(names)).nodeid)

    async def register(self, nodes: list[str]) -> Json:
        return plain(await self.client.uaclient.register_nodes([self.node_id(n) for n in nodes]))

    async def subscribe(self, nodes: list[str], options: dict[str, Json]) -> list[str]:
        """Returns each item's status. A change names its node, after `label` if there is one."""
        parameters = ua.CreateSubscriptionParameters(
            options.get("publishing_ms", 50), 10_000, 20, options.get("per_publish", 0), True, 0
        )
        created = await self.client.uaclient.create_subscription(parameters, self.published)
        items = []
        for node in nodes:
            wanted = ua.MonitoringParameters(len(self.labels), options.get("sampling_ms", 0))
            wanted.QueueSize, wanted.DiscardOldest = options.get("queue", 100), True
            if deadband := options.get("deadband"):
                trigger, kind = ua.DataChangeTrigger.StatusValue, ua.DeadbandType.Absolute
                wanted.Filter = ua.DataChangeFilter(trigger, kind, deadband)
            self.labels.append(options.get("label", "") + node)
            what = self.read_value_id(node, options.get("attribute", "Value"), options.get("range"))
            items.append(ua.MonitoredItemCreateRequest(what, ua.MonitoringMode.Reporting, wanted))
        results = []
        for start in range(0, len(items), BATCH):
            request = ua.CreateMonitoredItemsParameters(
                created.SubscriptionId, ua.TimestampsToReturn.Both, items[start : start + BATCH]
            )
            results += await self.client.uaclient.create_monitored_items(request)
        for item, result in zip(items, results):
            label = self.labels[item.RequestedParameters.ClientHandle]
            self.items[label] = (created.SubscriptionId, result.MonitoredItemId)
        return [result.StatusCode.name for result in results]

    async def set_mode(self, label: str, mode: str) -> str:
        subscription, item = self.items[label]
        request = ua.SetMonitoringModeParameters(subscription, ua.MonitoringMode[mode], [item])
        return (await self.client.uaclient.set_monitoring_mode(request))[0].name

    async def set_sampling(self, label: str, sampling_ms: float) -> str:
        subscription, item = self.items[label]
        wanted = ua.MonitoringParameters(self.labels.index(label), sampling_ms)
        wanted.QueueSize, wanted.DiscardOldest = 100, True
        change = ua.MonitoredItemModifyRequest(item, wanted)
        both = ua.TimestampsToReturn.Both
        request = ua.ModifyMonitoredItemsParameters(subscription, both, [change])
        return (await self.client.uaclient.modify_monitored_items(request))[0].StatusCode.name

    async def published(self, result: ua.PublishResult) -> None:
        for data in result.NotificationMessage.NotificationData or []:
            for item in getattr(data, "MonitoredItems", []):
                say(change=[self.labels[item.ClientHandle], reading(item.Value)])


async def main() -> None:
    peer = Peer()
    while line := await asyncio.to_thread(sys.stdin.readline):
        method, *arguments = json.loads(line)
        try:
            say(ok=await getattr(peer, method)(*arguments))
        except Exception as error:
            say(error=f"{type(error).__name__}: {error}")


if __name__ == "__main__":
    logging.basicConfig(level=logging.ERROR)
    asyncio.run(main())
