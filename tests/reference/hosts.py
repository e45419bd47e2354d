"""Separate hosts on one machine: each has its own name and network, and all share a switch."""

import contextlib
import json
import os
import shutil
import subprocess
import uuid

import pytest
from jobs import Background, wait_for
from models import command

RENDEZVOUS = "10.1.0.1:29500"


class Host:
    """Its namespaces belong to one idle process, so they cannot outlive the test."""

    def __init__(self, name, stack):
        self.name = name
        self.stack = stack
        words = ["unshare", "--net", "--uts", "--mount", "sh", "-c", "echo; exec cat"]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        holder = stack.enter_context(subprocess.Popen(words, **pipes))
        assert holder.stdout.readline()
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--uts", "--mount"]
        self.run(f"echo {name} > /proc/sys/kernel/hostname; ip link set lo up")
        self.run("mount -t sysfs sysfs /sys")  # UCX finds interfaces there.

    def run(self, script):
        return subprocess.check_output([*self.enter, "sh", "-ec", script], text=True)

    def start(self, words, **environment):
        environment = {"SHARDWRIGHT_TOKEN": "a secret"} | environment
        return self.stack.enter_context(Background([*self.enter, *words], **environment))

    @contextlib.contextmanager
    def network(self):
        """Puts the calling thread on this host's network."""
        with open("/proc/thread-self/ns/net") as own, open(f"/proc/{self.pid}/ns/net") as other:
            os.setns(other)
            try:
                yield
            finally:
                os.setns(own)

    def bytes_sent(self, interface):
        (link,) = json.loads(self.run(f"ip -json -statistics link show dev {interface}"))
        return link["stats64"]["tx"]["bytes"]


class Cluster(contextlib.ExitStack):
    """Host i is 10.1.0.(i + 1) on `fabric`. Its first interface, `decoy`, leads nowhere."""

    def __init__(self):
        super().__init__()
        if not shutil.which("ip") or subprocess.call(["unshare", "--net", "--mount", "true"]):
            pytest.skip("network namespaces need root and iproute2")
        self.hosts = []
        self.switch = Host("switch", self)
        self.switch.run("ip link add name hub up type bridge")

    def __getitem__(self, index):
        while len(self.hosts) <= index:
            self.add_host(len(self.hosts))
        return self.hosts[index]

    def add_host(self, index):
        host = Host(f"host{index}", self)
        host.run("ip link add name decoy up type veth peer name void; ip link set void up")
        host.run("ip address add 172.17.0.1/16 dev decoy")
        cable = f"type veth peer name fabric netns {host.pid}"
        self.switch.run(f"ip link add name {host.name} up master hub {cable}")
        host.run(f"ip address add 10.1.0.{index + 1}/24 dev fabric; ip link set fabric up")
        wait_for(lambda: "state UP" in host.run("ip link show fabric"))
        self.hosts.append(host)

    def cut_off(self, index):
        """Packets vanish at the switch, and the host's own link stays up."""
        self.switch.run(f"ip link set host{index} nomaster")

    def reconnect(self, index):
        self.switch.run(f"ip link set host{index} master hub")
        for host in self.hosts:
            host.run("ip neighbour flush dev fabric")

    def give_own_kernel(self, index, folder):
        """As far as a program can tell. Shared memory is not used among containers."""
        (folder / f"boot{index}").write_text(f"{uuid.uuid4()}\n")
        self[index].run(f"mount --bind {folder}/boot{index} /proc/sys/kernel/random/boot_id")

    def launch(self, index, nodes, name="train", environment=None, **flags):
        """As node `index`, or as a standby if there is no such node."""
        place = (
            {"node_rank": index} if index < nodes and "standby" not in flags else {"standby": True}
        )
        flags = {"json": True, "nodes": nodes, "rendezvous": RENDEZVOUS} | place | flags
        return self[index].start(command(name, **flags), **(environment or {}))
