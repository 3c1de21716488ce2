"""asyncua's own PubSub subscriber, for writer 1 of group 1 with the one Int64 field Count.

It prints each value that reaches the application as a line of JSON.
"""

import argparse
import asyncio
import json

from asyncua import pubsub, ua


class Printer:
    async def on_dataset_received(
        self, _meta: pubsub.DataSetMeta, fields: list[pubsub.DataSetValue]
    ) -> None:
        [count] = fields
        print(json.dumps(count.Value.Value.Value, default=str), flush=True)

    async def on_state_change(self, _meta: object, _state: ua.PubSubState) -> None:
        pass


async def subscribe(port: int, publisher_id: ua.UInt16) -> None:
    meta = pubsub.DataSetMeta.Create("count")
    meta.add_scalar("Count", ua.VariantType.Int64)
    reader = pubsub.DataSetReader.new(
        ua.Variant(publisher_id), 1, 1, meta, enabled=True, subscribed=Printer()
    )
    settings = pubsub.UdpSettings(Addr=("127.0.0.1", port), Adapter=("127.0.0.1", port))
    groups = [pubsub.ReaderGroup.new(reader=[reader], enable=True)]
    connection = pubsub.PubSubConnection.udp_uadp("in", ua.UInt16(99), settings, groups)
    await connection.start()
    print("listening", flush=True)
    await asyncio.Event().wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("port", type=int)
    parser.add_argument("publisher_id", type=int)
    arguments = parser.parse_args()
    asyncio.run(subscribe(arguments.port, ua.UInt16(arguments.publisher_id)))


if __name__ == "__main__":
    main()
