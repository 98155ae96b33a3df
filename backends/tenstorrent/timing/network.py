"""The two NoCs and the memories: when each packet arrives, given all the others.

A packet holds its sender's port and each link of its route for as long as its bytes take to pass, and a DRAM bank for
as long as that takes to read or write them. Each serves packets in the order in which they ask. Routers have little
room, so a write that its bank cannot take at once stays on the links behind it: that is *back-pressure*.
The methods are compiled by translate.py, and keep to what that allows.
"""

import numpy as np

from ..ir.machine import Machine
from .instructions import NOCS, TICKS, WRITE_PAGE
from .paths import DRAM, FIRST_NOC, LATENCY, Paths, integers

# A packet's fields. TARGET and CORNER are nodes: the launch's cores come first, and then the homes of pages.
TIME, KIND, THREAD, CORE, NOC, GROUP, BYTES, TARGET, CORNER, SEMAPHORE, VALUE, FIELDS = range(12)
REPLY = -1  # the kind of a read, once its data is ready to be sent back
# What each router has: a link along each axis, and a port for its own node's packets.
FIRST_AXIS, SECOND_AXIS, PORT, CHANNELS = range(4)
_FOR_EVER = 1 << 48


def home_in_l1(machine: Machine, x: int, y: int) -> int:
    """A page's *home* is the number of its DRAM bank, or this for the L1 of a core."""
    return len(machine.banks) + y * len(machine.worker_columns) + x


class Network(Paths):
    """The packets' paths come after `other_paths` more."""

    def __init__(self, machine: Machine, grid_width: int, cores: int, packets: int, other_paths: int) -> None:
        super().__init__(other_paths + packets)
        self.packet_paths = other_paths

        width, height = machine.noc_grid
        own = [machine.place_of(core % grid_width, core // grid_width) for core in range(cores)]
        workers = [(x, y) for y in machine.worker_rows for x in machine.worker_columns]
        places = [np.array([*own, *(bank[noc] for bank in machine.banks), *workers]) for noc in range(NOCS)]
        # NoC 0 goes right and down, and NoC 1 left and up. In these coordinates both go forwards, first axis first.
        forward, backward = places[0], np.array([width, height]) - 1 - places[1]
        self.extents = np.array([width, height, width, height], np.int64)
        if machine.goes_up_first:
            backward, self.extents[2:] = backward[:, ::-1], (height, width)
        self.first = np.concatenate([forward[:, 0], backward[:, 0]]).astype(np.int64)
        self.second = np.concatenate([forward[:, 1], backward[:, 1]]).astype(np.int64)
        self.cores, self.banks, self.nodes, self.routers = cores, len(machine.banks), len(forward), width * height

        # All in ticks.
        self.hop, self.endpoints = machine.hop * TICKS, machine.endpoints * TICKS
        self.flit_bytes, self.flit = machine.flit_bytes, round(TICKS * machine.flit_bytes / machine.link_bandwidth)
        self.kibibyte = round(TICKS * 1024 / machine.bank_bandwidth)
        self.read_latency, self.write_latency = machine.read_latency * TICKS, machine.write_latency * TICKS
        self.l1_latency = machine.l1_latency * TICKS
        # For how long a link can go on sending to a router that passes nothing on.
        self.router_room = _FOR_EVER if machine.router_bytes is None else self.passage(machine.router_bytes)

        channels = NOCS * self.routers * CHANNELS
        self.channel_free, self.channel_busy = integers(channels), integers(channels)
        self.route, self.hops = integers(channels), integers(1)  # the links of the packet that moved last
        self.bank_free, self.bank_busy = integers(self.banks), integers(self.banks)

        self.packets = integers(packets * FIELDS)
        # The first `queued[0]` of these are a binary heap by time, and the rest are unused packets.
        self.agenda = np.arange(packets, dtype=np.int64) * FIELDS
        self.queued = integers(1)

    # The packets that are on their way

    def unused_packet(self) -> int:
        return self.agenda[self.queued[0]]

    def path_of(self, packet: int) -> int:
        """It ends at the time that the packet has reached."""
        return self.packet_paths + packet // FIELDS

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

    # Routes

    def ahead(self, start: int, end: int, extent: int) -> int:
        return end - start if end >= start else end - start + extent

    def reach(self, start: int, low: int, high: int, extent: int) -> int:
        """The hops that it takes to pass all of a range. From within it, that is nearly all the way round."""
        return extent - 1 if low < start and start <= high else self.ahead(start, high, extent)

    def flight(self, noc: int, source: int, target: int) -> int:
        """The time of a packet's head from node to node, with nothing in its way."""
        source, target = noc * self.nodes + source, noc * self.nodes + target
        along_first = self.ahead(self.first[source], self.first[target], self.extents[2 * noc])
        along_second = self.ahead(self.second[source], self.second[target], self.extents[2 * noc + 1])
        return self.endpoints + self.hop * (along_first + along_second)

    def passage(self, size: int) -> int:
        """The time that a link takes over a packet."""
        return (size + self.flit_bytes - 1) // self.flit_bytes * self.flit

    def channel(self, noc: int, first: int, second: int, which: int) -> int:
        return (noc * self.routers + first * self.extents[2 * noc + 1] + second) * CHANNELS + which

    def claim(self, channel: int, time: int, duration: int) -> int:
        """Returns the time from which the channel is held."""
        time = max(time, self.channel_free[channel])
        self.channel_free[channel] = time + duration
        self.channel_busy[channel] += duration
        return time

    def claim_port(self, noc: int, node: int, path: int, duration: int) -> None:
        node += noc * self.nodes
        port = self.channel(noc, self.first[node], self.second[node], PORT)
        self.extend(path, FIRST_NOC + noc, self.claim(port, self.end_of(path), duration))

    def claim_links(self, noc: int, source: int, target: int, corner: int, time: int, duration: int) -> int:
        """The route runs along the first axis, and branches along the second wherever it passes the rectangle.

        Returns the time from which the last link is held.
        """
        source, target, corner = noc * self.nodes + source, noc * self.nodes + target, noc * self.nodes + corner
        low, high = min(self.first[target], self.first[corner]), max(self.first[target], self.first[corner])
        bottom, top = min(self.second[target], self.second[corner]), max(self.second[target], self.second[corner])
        first, trunk = self.first[source], self.second[source]
        length, hops = self.reach(first, low, high, self.extents[2 * noc]), 0
        for step in range(length + 1):
            if low <= first and first <= high:
                second = trunk
                for _ in range(self.reach(trunk, bottom, top, self.extents[2 * noc + 1])):
                    link = self.channel(noc, first, second, SECOND_AXIS)
                    time, self.route[hops], hops = self.claim(link, time, duration), link, hops + 1
                    second = second + 1 if second + 1 < self.extents[2 * noc + 1] else 0
            if step < length:
                link = self.channel(noc, first, trunk, FIRST_AXIS)
                time, self.route[hops], hops = self.claim(link, time, duration), link, hops + 1
                first = first + 1 if first + 1 < self.extents[2 * noc] else 0
        self.hops[0] = hops
        return time

    def hold_back(self, left: int, delay: int, size: int) -> int:
        """Back-pressure on the packet that moved last, whose tail its bank takes `delay` later than it could come.

        Each router on the way has room for some of the packet, so a link that is further back is free sooner.
        Returns when the tail leaves the sender.
        """
        # Only one packet can be ahead of it at the bank. Any others are on the links, where it has waited for them.
        delay = min(delay, 2 * self.bank_time(size) - self.passage(size))
        hop, delay = self.hops[0], delay - self.router_room
        while hop > 0 and delay > 0:
            hop -= 1
            link = self.route[hop]
            self.channel_busy[link] += delay
            self.channel_free[link] = left + delay
            delay -= self.router_room
        return left + max(delay, 0)

    # Memories

    def bank_time(self, size: int) -> int:
        return size * self.kibibyte >> 10

    def serve(self, node: int, path: int, size: int, bank_latency: int) -> int:
        """Takes a path that ends as a request reaches its page's home. Returns for how long a bank delays it."""
        bank, arrival, delay, latency = node - self.cores, self.end_of(path), 0, self.l1_latency
        if bank < self.banks:
            start, duration = max(arrival, self.bank_free[bank]), self.bank_time(size)
            self.bank_free[bank] = start + duration
            self.bank_busy[bank] += duration
            # The bytes pass through the bank and the link together, so only the difference adds to the time.
            delay, latency = start - arrival + max(duration - self.passage(size), 0), bank_latency
        self.extend(path, DRAM, arrival + delay)
        self.extend(path, LATENCY, arrival + delay + latency)
        return delay

    # A packet's steps

    def fly(self, path: int, noc: int, source: int, target: int) -> None:
        self.extend(path, LATENCY, self.end_of(path) + self.flight(noc, source, target))

    def request(self, packet: int) -> None:
        """A read's request is too small to hold anything up. Its reply is queued for when the data is ready."""
        path, target = self.path_of(packet), self.packets[packet + TARGET]
        self.fly(path, self.packets[packet + NOC], self.packets[packet + CORE], target)
        self.serve(target, path, self.packets[packet + BYTES], self.read_latency)
        self.packets[packet + TIME], self.packets[packet + KIND] = self.end_of(path), REPLY
        self.schedule()

    def carry(self, packet: int) -> None:
        """Moves a packet that has data. Its path then ends as its tail leaves, with all its waits counted before."""
        noc, path = self.packets[packet + NOC], self.path_of(packet)
        source, target = self.packets[packet + CORE], self.packets[packet + TARGET]
        corner, duration = self.packets[packet + CORNER], self.passage(self.packets[packet + BYTES])
        if self.packets[packet + KIND] == REPLY:
            source, target, corner = target, source, source
            self.claim_port(noc, source, path, duration)
        ready = self.end_of(path)
        start = self.claim_links(noc, source, target, corner, ready, duration)
        if (
            self.packets[packet + KIND] == WRITE_PAGE
            and target < self.cores + self.banks
            and self.router_room < _FOR_EVER
        ):
            # The writes ahead of it move at their banks' pace, so some of its wait for the links is DRAM's doing.
            slowed = max(self.bank_time(self.packets[packet + BYTES]), duration)
            self.extend(path, DRAM, start - (start - ready) * duration // slowed)
        self.extend(path, FIRST_NOC + noc, start + duration)

    def deliver(self, packet: int) -> int:
        """Ends a carried packet's path as its core gets the data, or the acknowledgement. Returns when it had left."""
        noc, core, target = self.packets[packet + NOC], self.packets[packet + CORE], self.packets[packet + TARGET]
        path, size = self.path_of(packet), self.packets[packet + BYTES]
        left = self.end_of(path)
        if self.packets[packet + KIND] != REPLY:
            self.fly(path, noc, core, target)
        if self.packets[packet + KIND] == WRITE_PAGE:
            left = self.hold_back(left, self.serve(target, path, size, self.write_latency), size)
        self.fly(path, noc, target, core)
        return left
