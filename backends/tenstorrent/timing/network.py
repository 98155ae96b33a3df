"""The two NoCs and the DRAM banks: when each packet arrives, given all the others.

A packet holds its sender's port and each link of its route for as long as its bytes take to pass, and a bank for as
long as that takes to read or write them. Each serves packets in the order in which they ask.
The methods are compiled by native.py, and keep to what that allows.
"""

import numpy as np

from ..ir.machine import Machine
from .instructions import TICKS, WRITE_DRAM
from .native import integers

NOCS = 2
# A packet's fields. TARGET and CORNER are nodes: the cores come first, and then the banks.
TIME, KIND, THREAD, CORE, NOC, GROUP, BYTES, TARGET, CORNER, SEMAPHORE, VALUE, FIELDS = range(12)
REPLY = -1  # the kind of a read, once its data is ready to be sent back
# What each router has: a link along each axis, and a port for its own node's packets.
FIRST_AXIS, SECOND_AXIS, PORT, CHANNELS = range(4)


class Network:
    def __init__(self, machine: Machine, grid_width: int, cores: int, packets: int) -> None:
        width, height = machine.noc_grid
        places = [machine.place_of(core % grid_width, core // grid_width) for core in range(cores)]
        # NoC 0 goes right and then down, and NoC 1 left and up. In these coordinates both go forwards.
        axes = slice(None, None, -1 if machine.goes_up_first else 1)
        forward = np.array([*places, *(bank[0] for bank in machine.banks)])
        backward = (np.array([width, height]) - 1 - [*places, *(bank[1] for bank in machine.banks)])[:, axes]
        self.first = np.concatenate([forward[:, 0], backward[:, 0]]).astype(np.int64)
        self.second = np.concatenate([forward[:, 1], backward[:, 1]]).astype(np.int64)
        self.extents = np.array([width, height, *[width, height][axes]], np.int64)
        self.cores, self.banks, self.nodes, self.routers = cores, len(machine.banks), len(forward), width * height

        self.hop, self.endpoints = machine.hop * TICKS, machine.endpoints * TICKS
        self.flit_bytes, self.flit = machine.flit_bytes, round(TICKS * machine.flit_bytes / machine.link_bandwidth)
        self.kibibyte = round(TICKS * 1024 / machine.bank_bandwidth)
        self.read_latency, self.write_latency = machine.read_latency * TICKS, machine.write_latency * TICKS

        self.channel_free, self.channel_busy = (integers(NOCS * self.routers * CHANNELS) for _ in range(2))
        self.bank_free, self.bank_busy = integers(self.banks), integers(self.banks)

        self.packets = integers(packets * FIELDS)
        # The first `queued[0]` of these are a binary heap by time, and the rest are unused packets.
        self.agenda = np.arange(packets, dtype=np.int64) * FIELDS
        self.queued = integers(1)

    def unused_packet(self) -> int:
        return self.agenda[self.queued[0]]

    def schedule(self) -> None:
        """Queues the unused packet, once it has been filled in."""
        place = self.queued[0]
        packet = self.agenda[place]
        self.queued[0] += 1
        while place > 0:
            parent = (place - 1) >> 1
            if self.packets[self.agenda[parent] + TIME] <= self.packets[packet + TIME]:
                break
            self.agenda[place], place = self.agenda[parent], parent
        self.agenda[place] = packet

    def earliest_packet(self) -> int:
        """Takes it from the queue. It is then the unused packet."""
        self.queued[0] -= 1
        size, earliest = self.queued[0], self.agenda[0]
        packet, place = self.agenda[size], 0
        while 2 * place + 1 < size:
            left, right = 2 * place + 1, min(2 * place + 2, size - 1)
            child = right if self.packets[self.agenda[right] + TIME] < self.packets[self.agenda[left] + TIME] else left
            if self.packets[packet + TIME] <= self.packets[self.agenda[child] + TIME]:
                break
            self.agenda[place], place = self.agenda[child], child
        self.agenda[place], self.agenda[size] = packet, earliest
        return earliest

    def ahead(self, start: int, end: int, extent: int) -> int:
        return end - start if end >= start else end - start + extent

    def flight(self, noc: int, source: int, target: int) -> int:
        """The time of a packet's head from node to node, with nothing in its way."""
        source, target = noc * self.nodes + source, noc * self.nodes + target
        along_first = self.ahead(self.first[source], self.first[target], self.extents[2 * noc])
        along_second = self.ahead(self.second[source], self.second[target], self.extents[2 * noc + 1])
        return self.endpoints + self.hop * (along_first + along_second)

    def passage(self, size: int) -> int:
        return (size + self.flit_bytes - 1) // self.flit_bytes * self.flit

    def channel(self, noc: int, first: int, second: int, which: int) -> int:
        return (noc * self.routers + first * self.extents[2 * noc + 1] + second) * CHANNELS + which

    def claim(self, channel: int, time: int, duration: int) -> int:
        """Returns the time from which the channel is held."""
        time = max(time, self.channel_free[channel])
        self.channel_free[channel] = time + duration
        self.channel_busy[channel] += duration
        return time

    def claim_port(self, noc: int, node: int, time: int, duration: int) -> int:
        node += noc * self.nodes
        return self.claim(self.channel(noc, self.first[node], self.second[node], PORT), time, duration)

    def claim_links(self, noc: int, source: int, target: int, corner: int, time: int, duration: int) -> int:
        """The route runs along the first axis, and branches along the second wherever it passes the rectangle."""
        source, target, corner = noc * self.nodes + source, noc * self.nodes + target, noc * self.nodes + corner
        low, high = min(self.first[target], self.first[corner]), max(self.first[target], self.first[corner])
        bottom, top = min(self.second[target], self.second[corner]), max(self.second[target], self.second[corner])
        first, trunk = self.first[source], self.second[source]
        length = self.reach(first, low, high, self.extents[2 * noc])
        for step in range(length + 1):
            if low <= first and first <= high:
                second = trunk
                for _ in range(self.reach(trunk, bottom, top, self.extents[2 * noc + 1])):
                    time = self.claim(self.channel(noc, first, second, SECOND_AXIS), time, duration)
                    second = second + 1 if second + 1 < self.extents[2 * noc + 1] else 0
            if step < length:
                time = self.claim(self.channel(noc, first, trunk, FIRST_AXIS), time, duration)
                first = first + 1 if first + 1 < self.extents[2 * noc] else 0
        return time

    def reach(self, start: int, low: int, high: int, extent: int) -> int:
        """The hops that it takes to pass all of a range. From within it, that is nearly all the way round."""
        return extent - 1 if low < start and start <= high else self.ahead(start, high, extent)

    def serve(self, node: int, time: int, size: int, latency: int) -> int:
        """Returns when a bank is done with a request."""
        bank, duration = node - self.cores, size * self.kibibyte >> 10
        time = max(time, self.bank_free[bank])
        self.bank_free[bank] = time + duration
        self.bank_busy[bank] += duration
        # The bytes pass through the bank and the link together, so only the difference adds to the time.
        return time + latency + max(duration - self.passage(size), 0)

    def request(self, packet: int) -> None:
        """A read's request is too small to hold anything up. Its reply is queued for when the data is ready."""
        target = self.packets[packet + TARGET]
        arrival = self.packets[packet + TIME] + self.flight(
            self.packets[packet + NOC], self.packets[packet + CORE], target
        )
        self.packets[packet + TIME] = self.serve(target, arrival, self.packets[packet + BYTES], self.read_latency)
        self.packets[packet + KIND] = REPLY
        self.schedule()

    def carry(self, packet: int) -> int:
        """Moves a packet that has data. Returns when its tail leaves, if all its waits are counted at the sender."""
        noc, time = self.packets[packet + NOC], self.packets[packet + TIME]
        source, target, corner = (
            self.packets[packet + CORE],
            self.packets[packet + TARGET],
            self.packets[packet + CORNER],
        )
        duration = self.passage(self.packets[packet + BYTES])
        if self.packets[packet + KIND] == REPLY:
            source, target, corner = target, source, source
            time = self.claim_port(noc, source, time, duration)
        return self.claim_links(noc, source, target, corner, time, duration) + duration

    def completion(self, packet: int, left: int) -> int:
        """When the core that made a transfer has its data, or the acknowledgement of it."""
        noc, core, target = self.packets[packet + NOC], self.packets[packet + CORE], self.packets[packet + TARGET]
        if self.packets[packet + KIND] != REPLY:
            left += self.flight(noc, core, target)
            if self.packets[packet + KIND] == WRITE_DRAM:
                left = self.serve(target, left, self.packets[packet + BYTES], self.write_latency)
        return left + self.flight(noc, target, core)
