"""asyncua's publisher. Each interval it sends a count, which it also prints, as PublisherId 7.

Writer 1 has Variants: Count, Batch. Writer 2 has DataValues: Count, and an Uncertain Temperature
with a source timestamp in 2020. SIGUSR1 stops it and starts it again.
"""

import argparse
import asyncio
import signal
from datetime import datetime, timezone

from asyncua import pubsub, ua

MEASURED = datetime(2020, 2, 3, 4, 5, 6, tzinfo=timezone.utc)
UNCERTAIN = ua.StatusCode(ua.StatusCodes.UncertainSensorNotAccurate)


class Counter(pubsub.PubSubDataSource):
    def __init__(self, other: ua.DataValue, running: asyncio.Event | None = None) -> None:
        self.count = 0
        self.other = other
        self.running = running

    async def on_get_value(self) -> list[ua.DataValue]:
        if self.running is not None:
            if not self.running.is_set():
                print('"stopped"', flush=True)
            await self.running.wait()
            print(self.count + 1, flush=True)
        self.count += 1
        return [ua.DataValue(ua.Variant(self.count, ua.VariantType.UInt32)), self.other]


def data_set(
    name: str, other: str, kind: ua.VariantType, source: Counter
) -> pubsub.PublishedDataSet:
    meta = pubsub.DataSetMeta.Create(name)
    meta.add_scalar("Count", ua.VariantType.UInt32)
    meta.add_scalar(other, kind)
    return pubsub.PublishedDataSet.Create(name, meta, source)


async def publish(url: str, interval_ms: float) -> None:
    running = asyncio.Event()
    running.set()
    asyncio.get_running_loop().add_signal_handler(
        signal.SIGUSR1, lambda: running.clear() if running.is_set() else running.set()
    )
    batch = ua.DataValue(ua.Variant("Tür 7", ua.VariantType.String))
    temperature = ua.DataValue(ua.Variant(180.5), StatusCode=UNCERTAIN, SourceTimestamp=MEASURED)
    data_sets = [
        data_set("oven", "Batch", ua.VariantType.String, Counter(batch, running)),
        data_set("probe", "Temperature", ua.VariantType.Double, Counter(temperature)),
    ]
    writers = [
        pubsub.DataSetWriter.new_uadp("oven", "oven", ua.UInt16(1)),
        pubsub.DataSetWriter.new_uadp("probe", "probe", ua.UInt16(2), datavalue=True),
    ]
    group = pubsub.WriterGroup.new_uadp(
        "ovens", ua.UInt16(1), publishing_interval=interval_ms, writer=writers
    )
    connection = pubsub.PubSubConnection.udp_uadp(
        "line", ua.UInt16(7), pubsub.UdpSettings(Url=url), writer_groups=[group]
    )
    application = pubsub.PubSub.new(datasets=data_sets)
    await application.add_connection(connection)
    await application.start()
    await asyncio.Future()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("url", help="it listens on every interface, so run it in a namespace")
    parser.add_argument("interval_ms", type=float)
    arguments = parser.parse_args()
    asyncio.run(publish(arguments.url, arguments.interval_ms))


if __name__ == "__main__":
    main()
