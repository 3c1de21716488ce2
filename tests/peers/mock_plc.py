"""A PLC that misbehaves on order. Only the transport and the codec are asyncua's.

It has `Count`, which counts the 20 ms periods of the wall clock, and a constant for every name that
starts with `T`. Each line on its input is an order, `[METHOD, ARGUMENTS...]`, answered by a line.
"""

import asyncio
import itertools
import json
import sys
import time
from collections import Counter, deque
from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any

from asyncua import ua
from asyncua.common.connection import TransportLimits
from asyncua.common.utils import Buffer, ServiceError
from asyncua.server.uaprocessor import UaProcessor
from asyncua.ua.ua_binary import header_from_binary, struct_from_binary

NAMESPACE = "urn:example:press"
COUNT_PERIOD_S = 0.02
TICK_S = 0.01
CREATE_TIME_S = 0.02
# Longer than the period of a client's other requests.
BROWSE_TIME_S = 1.2
OVERFLOW = 0x480
Codes, Ids = ua.StatusCodes, ua.ObjectIds
NO_LIMIT = 1 << 30
ids = itertools.count(1)


@dataclass
class Faults:
    """What the order `set` changes."""

    missing: list[str] = field(default_factory=list)
    tells_of_missing: bool = True
    namespace_index: int = 2
    discards_traffic: bool = False
    refuses_deadband: bool = False
    service_level: int = 255
    lag_counts: int = 0
    publishing_ms_min: int = 0
    sampling_ms_min: int = 0
    # The constants are Int32, which may be enumerations, and the answer to that is slow.
    has_slow_types: bool = False
    stalls_new_sessions: bool = False
    stated_items_per_call: int = 0
    items_in_flight_max: int = NO_LIMIT
    items_per_subscription_max: int = NO_LIMIT
    items_max: int = NO_LIMIT
    # A session's later subscriptions accept items, and never report them.
    live_subscriptions_max: int = NO_LIMIT
    sessions_max: int = NO_LIMIT


@dataclass
class Item:
    node: ua.NodeId
    asked: ua.MonitoringParameters
    last: ua.DataValue | None = None
    queue: deque[ua.DataValue] = field(default_factory=deque)

    def sample(self, data: ua.DataValue) -> None:
        if self.last and self.last.StatusCode == data.StatusCode:
            deadband = getattr(self.asked.Filter, "DeadbandValue", 0)
            if data.StatusCode.is_bad() or abs(data.Value.Value - self.last.Value.Value) <= deadband:
                return
        self.last = data
        self.queue.append(data)
        if len(self.queue) > self.asked.QueueSize:
            self.queue.popleft()
            oldest = self.queue[0]
            status = ua.StatusCode(oldest.StatusCode.value | OVERFLOW)
            self.queue[0] = ua.DataValue(oldest.Value, status, oldest.SourceTimestamp)


@dataclass
class Subscription:
    interval_s: float
    keep_alive_s: float
    is_live: bool
    items: dict[int, Item] = field(default_factory=dict)
    number: int = 1
    sent_at: float = 0


@dataclass
class Session:
    """It outlives its connection until it times out, as on a real PLC."""

    timeout_s: float
    used_at: float
    subscriptions: dict[int, Subscription] = field(default_factory=dict)
    publishes: deque[asyncio.Future[ua.PublishResult]] = field(default_factory=deque)


class Plc:
    def __init__(self, host: str, port: int) -> None:
        self.host, self.port = host, port
        self.faults = Faults()
        self.sessions: dict[int, Session] = {}
        self.writers: list[asyncio.StreamWriter] = []
        self.in_flight = 0
        self.tally: Counter[str] = Counter()

    # Orders

    async def set(self, faults: dict[str, Any]) -> None:
        self.faults = Faults(**vars(self.faults) | faults)

    async def on(self) -> int:
        """Returns the wall clock just before the port opened."""
        before = time.time_ns()
        self.listener = await asyncio.start_server(self.converse, self.host, self.port)
        return before

    async def off(self) -> None:
        self.listener.close()
        for writer in self.writers:
            writer.transport.abort()
        self.sessions.clear()

    async def drop_subscription(self) -> None:
        """The last of each session, without a word."""
        for session in self.sessions.values():
            session.subscriptions.popitem()

    async def lose_message(self) -> None:
        for subscription in self.subscriptions():
            subscription.number += 1

    async def figures(self) -> dict[str, int]:
        now = {"sessions": len(self.sessions), "subscriptions": len(self.subscriptions())}
        return self.tally | Counter(now, items=self.item_count())

    # State

    def subscriptions(self) -> list[Subscription]:
        return [sub for session in self.sessions.values() for sub in session.subscriptions.values()]

    def item_count(self) -> int:
        return sum(len(subscription.items) for subscription in self.subscriptions())

    def peak(self, name: str, value: int) -> None:
        self.tally[name] = max(self.tally[name], value)

    def refusal(self, name: str) -> int:
        self.tally[name] += 1
        return getattr(Codes, name)

    def has(self, node: ua.NodeId) -> bool:
        name = str(node.Identifier)
        is_tag = (name == "Count" or name.startswith("T")) and name not in self.faults.missing
        return is_tag and node.NamespaceIndex == self.faults.namespace_index

    def value(self, node: ua.NodeId) -> ua.DataValue:
        unused = [f"urn:unused:{index}" for index in range(self.faults.namespace_index)]
        per_call = Ids.Server_ServerCapabilities_OperationLimits_MaxMonitoredItemsPerCall
        if node.NamespaceIndex == 0:
            own = {
                Ids.Server_NamespaceArray: ua.Variant([*unused, NAMESPACE]),
                Ids.Server_ServiceLevel: ua.Variant(self.faults.service_level, ua.VariantType.Byte),
                per_call: ua.Variant(self.faults.stated_items_per_call, ua.VariantType.UInt32),
            }
            if node.Identifier in own:
                return ua.DataValue(own[node.Identifier])
        if not self.has(node):
            return ua.DataValue(None, ua.StatusCode(Codes.BadNodeIdUnknown))
        count = int(time.time() / COUNT_PERIOD_S) - self.faults.lag_counts
        stamp = datetime.fromtimestamp(count * COUNT_PERIOD_S, timezone.utc)
        constant = ua.Variant(1, ua.VariantType.Int32) if self.faults.has_slow_types else ua.Variant(1.5)
        value = ua.Variant(count) if node.Identifier == "Count" else constant
        return ua.DataValue(value, SourceTimestamp=stamp)

    async def run(self) -> None:
        while True:
            await asyncio.sleep(TICK_S)
            now = time.monotonic()
            for token, session in list(self.sessions.items()):
                if now - session.used_at > session.timeout_s:
                    del self.sessions[token]
                for number, subscription in session.subscriptions.items():
                    self.sample(subscription)
                    self.publish(session, number, subscription, now)

    def sample(self, subscription: Subscription) -> None:
        for item in subscription.items.values() if subscription.is_live else []:
            name = item.node.Identifier
            if name in self.faults.missing and not self.faults.tells_of_missing:
                continue
            if item.last is None or name == "Count" or name in self.faults.missing:
                item.sample(self.value(item.node))

    def publish(self, session: Session, number: int, sub: Subscription, now: float) -> None:
        if not session.publishes or now - sub.sent_at < sub.interval_s:
            return
        changes = []
        for item in sub.items.values():
            while item.queue:
                data = item.queue.popleft()
                changes.append(ua.MonitoredItemNotification(item.asked.ClientHandle, data))
        if changes or now - sub.sent_at >= sub.keep_alive_s:
            data = [ua.DataChangeNotification(MonitoredItems=changes)] if changes else []
            message = ua.NotificationMessage(SequenceNumber=sub.number, NotificationData=data)
            sub.number, sub.sent_at = sub.number + len(data), now
            result = ua.PublishResult(SubscriptionId=number, NotificationMessage=message)
            session.publishes.popleft().set_result(result)

    # Transport

    def get_new_channel_id(self) -> int:
        return next(ids)

    async def converse(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self.writers.append(writer)
        processor = Processor(self, writer.transport, TransportLimits())
        try:
            while True:
                start = await reader.readexactly(8)
                rest = await reader.readexactly(int.from_bytes(start[4:], "little") - 8)
                message = Buffer(start + rest)
                if self.faults.discards_traffic:
                    self.tally["discarded"] += 1
                elif not await processor.process(header_from_binary(message), message):
                    break
        except (asyncio.IncompleteReadError, ConnectionError):
            pass
        self.writers.remove(writer)
        writer.close()


class Processor(UaProcessor):
    """One connection. Each service is the method of its name."""

    def __init__(self, plc: Plc, transport: asyncio.BaseTransport, limits: TransportLimits) -> None:
        super().__init__(plc, transport, limits)
        self.plc = plc
        self.tasks: set[asyncio.Task[None]] = set()
        self.outstanding = 0

    async def _process_message(self, kind: ua.NodeId, header: Any, order: Any, body: Buffer) -> bool:
        service = ua.ObjectIdNames[kind.Identifier].removesuffix("Request_Encoding_DefaultBinary")
        task = asyncio.create_task(self.answer(service, header, order, body))
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)
        return True

    async def answer(self, service: str, header: Any, order: Any, body: Buffer) -> None:
        self.plc.tally[service] += 1
        self.token = header.AuthenticationToken.Identifier
        self.outstanding += service != "Publish"
        self.plc.peak("requests_outstanding_peak", self.outstanding)
        try:
            kind = getattr(ua, f"{service}Parameters", None)
            members = await getattr(self, service)(kind and struct_from_binary(kind, body))
            response = getattr(ua, f"{service}Response")(**members)
        except ServiceError as error:
            response = ua.ServiceFault()
            response.ResponseHeader.ServiceResult = ua.StatusCode(error.code)
        self.outstanding -= service != "Publish"
        if self.plc.faults.discards_traffic:
            self.plc.tally["discarded"] += 1
        elif not self._transport.is_closing():
            self.send_response(header.RequestHandle, order, response)

    def own_session(self) -> Session:
        if not (session := self.plc.sessions.get(self.token)):
            raise ServiceError(Codes.BadSessionIdInvalid)
        session.used_at = time.monotonic()
        return session

    async def GetEndpoints(self, _: Any) -> dict[str, Any]:
        endpoint = ua.EndpointDescription(
            EndpointUrl=f"opc.tcp://{self.plc.host}:{self.plc.port}",
            SecurityMode=ua.MessageSecurityMode.None_,
            SecurityPolicyUri="http://opcfoundation.org/UA/SecurityPolicy#None",
            UserIdentityTokens=[ua.UserTokenPolicy("anyone", ua.UserTokenType.Anonymous)],
        )
        return {"Endpoints": [endpoint]}

    async def CreateSession(self, asked: ua.CreateSessionParameters) -> dict[str, Any]:
        plc, token, timeout_ms = self.plc, next(ids), asked.RequestedSessionTimeout
        if len(plc.sessions) >= plc.faults.sessions_max:
            raise ServiceError(plc.refusal("BadTooManySessions"))
        plc.sessions[token] = Session(timeout_ms / 1000, time.monotonic())
        plc.peak("sessions_peak", len(plc.sessions))
        plc.peak("session_timeout_ms", int(timeout_ms))
        while plc.faults.stalls_new_sessions:
            await asyncio.sleep(TICK_S)
        result = ua.CreateSessionResult(ua.NodeId(token), ua.NodeId(token), timeout_ms)
        return {"Parameters": result}

    async def ActivateSession(self, _: Any) -> dict[str, Any]:
        self.own_session()
        return {}

    async def CloseSession(self, _: Any) -> dict[str, Any]:
        self.plc.sessions.pop(self.token, None)
        return {}

    async def Read(self, asked: ua.ReadParameters) -> dict[str, Any]:
        self.own_session()
        return {"Results": [self.plc.value(read.NodeId) for read in asked.NodesToRead]}

    async def Browse(self, asked: ua.BrowseParameters) -> dict[str, Any]:
        await asyncio.sleep(BROWSE_TIME_S)
        self.plc.tally["browsed"] += 1
        return {"Results": [ua.BrowseResult() for _ in asked.NodesToBrowse]}

    async def CreateSubscription(self, asked: ua.CreateSubscriptionParameters) -> dict[str, Any]:
        subscriptions, faults, number = self.own_session().subscriptions, self.plc.faults, next(ids)
        interval_ms = max(asked.RequestedPublishingInterval, faults.publishing_ms_min)
        count = max(1, int(500 / interval_ms))
        is_live = len(subscriptions) < faults.live_subscriptions_max
        subscriptions[number] = Subscription(interval_ms / 1e3, count * interval_ms / 1e3, is_live)
        self.plc.peak("subscriptions_peak", len(self.plc.subscriptions()))
        lifetime = asked.RequestedLifetimeCount
        return {"Parameters": ua.CreateSubscriptionResult(number, interval_ms, lifetime, count)}

    async def DeleteSubscriptions(self, asked: ua.DeleteSubscriptionsParameters) -> dict[str, Any]:
        for number in asked.SubscriptionIds:
            del self.own_session().subscriptions[number]
        return {"Results": [ua.StatusCode() for _ in asked.SubscriptionIds]}

    async def CreateMonitoredItems(self, asked: Any) -> dict[str, Any]:
        plc, count = self.plc, len(asked.ItemsToCreate)
        subscription = self.own_session().subscriptions[asked.SubscriptionId]
        plc.peak("items_per_call_peak", count)
        if plc.in_flight + count > plc.faults.items_in_flight_max:
            raise ServiceError(plc.refusal("BadTooManyOperations"))
        plc.in_flight += count
        await asyncio.sleep(CREATE_TIME_S)
        plc.in_flight -= count
        return {"Results": [self.create(subscription, item) for item in asked.ItemsToCreate]}

    def create(self, subscription: Subscription, item: Any) -> ua.MonitoredItemCreateResult:
        plc, node, asked = self.plc, item.ItemToMonitor.NodeId, item.RequestedParameters
        code, number = Codes.Good, next(ids)
        is_full = len(subscription.items) >= plc.faults.items_per_subscription_max
        if not plc.has(node):
            code = plc.refusal("BadNodeIdUnknown")
        elif is_full or plc.item_count() >= plc.faults.items_max:
            code = plc.refusal("BadTooManyMonitoredItems")
        elif hasattr(asked.Filter, "DeadbandValue") and plc.faults.refuses_deadband:
            code = plc.refusal("BadMonitoredItemFilterUnsupported")
        else:
            subscription.items[number] = Item(node, asked)
        revised = (max(asked.SamplingInterval, plc.faults.sampling_ms_min), asked.QueueSize)
        return ua.MonitoredItemCreateResult(ua.StatusCode(code), number, *revised)

    async def DeleteMonitoredItems(self, asked: Any) -> dict[str, Any]:
        for number in asked.MonitoredItemIds:
            del self.own_session().subscriptions[asked.SubscriptionId].items[number]
        return {"Results": [ua.StatusCode() for _ in asked.MonitoredItemIds]}

    async def Publish(self, _: Any) -> dict[str, Any]:
        result = asyncio.get_running_loop().create_future()
        self.own_session().publishes.append(result)
        return {"Parameters": await result}


async def main() -> None:
    plc = Plc(sys.argv[1], int(sys.argv[2]))
    async with asyncio.TaskGroup() as tasks:
        running = tasks.create_task(plc.run())
        while line := await asyncio.to_thread(sys.stdin.readline):
            method, *arguments = json.loads(line)
            print(json.dumps(await getattr(plc, method)(*arguments)), flush=True)
        running.cancel()


if __name__ == "__main__":
    asyncio.run(main())
