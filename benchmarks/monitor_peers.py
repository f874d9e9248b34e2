"""The programs that the monitor's benchmarks start: what a user would write in its place, and the monitor, timed."""

import json
import sys
import time

import numpy as np
import paho.mqtt.client as mqtt
from peer_features import with_scipy


def subscribe(port, on_message):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.on_connect = lambda *_: client.subscribe("shop/+", 1)
    client.on_subscribe = lambda *_: print("connected", file=sys.stderr, flush=True)
    client.on_message = lambda _, __, message: on_message(client, message)
    client.connect("127.0.0.1", int(port))
    client.socket().setsockopt(6, 1, 1)  # TCP_NODELAY
    client.loop_forever()


def samples_of(payload):
    header, _, values = payload.partition(b"\0")
    header = json.loads(header)
    return header, np.frombuffer(values, "<f4").reshape(-1, len(header.get("channels", [0])))


def features(port):
    """The features of each half second, and nothing else."""
    held = {}

    def take(_, message):
        header, samples = samples_of(message.payload)
        blocks = held.setdefault(message.topic, [])
        blocks += [samples] if len(samples) else []
        if blocks and len(blocks) * len(samples) >= header["rate"] / 2:
            window = np.concatenate(held.pop(message.topic))
            with_scipy(window.T.astype(float, order="C"), len(window), header["rate"])

    subscribe(port, take)


def threshold(port, limit):
    """An alarm for each block over a fixed limit: the least that a round trip through the broker can take."""

    def take(client, message):
        samples = samples_of(message.payload)[1]
        if len(samples) and samples[:, 1].mean() > float(limit):
            client.publish("out/m/alarm", "{}", 1)

    subscribe(port, take)


def timed_monitor(*words):
    """The command, printing the seconds from each alarm's block arriving to the alarm being handed to the broker."""
    from cutwise.cli import main
    from cutwise.monitor.publisher import Publisher
    from cutwise.monitor.sources.mqtt import Mqtt

    receive, tell, latest = Mqtt._receive, Publisher.tell, [0.0]

    def note_arrival(self, delivery):
        latest[0] = delivery.packet.timestamp
        receive(self, delivery)

    def note_alarm(self, kind, content):
        tell(self, kind, content)
        if content.get("kind") == "breakage":
            print("delay", time.monotonic() - latest[0], flush=True)

    Mqtt._receive, Publisher.tell, sys.argv = note_arrival, note_alarm, ["cutwise", "wear", "monitor", *words]
    main()


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
