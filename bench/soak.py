"""A server's memory under 64 clients, some of whom hang up or send nonsense, and its idle cost."""

import argparse
import collections
import json
import os
import random
import time
import urllib.error
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from peers.serving import Server, serving

CLIENTS = 64
MODEL = Path(__file__).parents[1] / "examples/tiny-model/config.json"


def ask(server: Server) -> str:
    """Returns how it went. Anything but an answer or a clear refusal raises."""
    kind = random.choice(["answered"] * 4 + ["hung up", "malformed"])
    body = {"prompt": random.randbytes(random.randint(1, 100)).hex(" ", 2), "ignore_eos": True}
    body |= {"max_tokens": random.randint(1, 100), "stream": True}
    try:
        with server.open(
            "/v1/completions", b'{"prompt": [' if kind == "malformed" else body
        ) as reply:
            assert reply.read(1) if kind == "hung up" else reply.read().endswith(b"[DONE]\n\n")
        return kind
    except urllib.error.HTTPError as error:
        assert json.load(error)["error"]["message"]
        time.sleep(0.1)
        return f"refused with {error.code}"


def cpu_seconds(server: Server) -> list[float]:
    fields = [(process / "stat").read_text().split() for process in server.processes()]
    return [(int(each[13]) + int(each[14])) / os.sysconf("SC_CLK_TCK") for each in fields]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, default=10)
    minutes = parser.parse_args().minutes
    deadline = time.monotonic() + 60 * minutes

    def client(_: int) -> collections.Counter[str]:
        outcomes: collections.Counter[str] = collections.Counter()
        while time.monotonic() < deadline:
            outcomes[ask(server)] += 1
        return outcomes

    with serving(MODEL, "--tp=2", "--max-sequences=32", "--max-queue=30") as server:
        with ThreadPoolExecutor(CLIENTS) as pool:
            counts = pool.map(client, range(CLIENTS))
            for minute in range(1, minutes + 1):
                time.sleep(60)
                print(
                    f"minute {minute}, MB of the head and each rank:",
                    *map(round, server.megabytes("VmRSS")),
                    flush=True,
                )
            print(dict(sum(counts, collections.Counter())))
        time.sleep(2)
        before = cpu_seconds(server)
        time.sleep(30)
        shares = (
            f"{(now - then) / 30:.2%}"
            for then, now in zip(before, cpu_seconds(server), strict=True)
        )
        print("idle, the share of a core:", *shares)


if __name__ == "__main__":
    main()
