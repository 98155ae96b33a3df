"""Plays the threads of all the cores of a launch against each other.

A thread runs until it must wait, however far that takes its clocks, since each page of a queue carries its time. When
none can run, the earliest packet moves. So the NoC and the banks see everything in the order of time. The methods are
compiled by translate.py, and keep to what that allows.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from ..ir.costs import THREADS
from ..ir.machine import Machine
from ..ir.queues import pops_needed, pushes_needed
from .instructions import (
    ADD,
    ADD_TO_SEMAPHORES,
    AND,
    BARRIER,
    COLLAPSE,
    DIVIDE,
    EQUAL,
    EXPAND,
    FLOOR_DIVIDE,
    FLOOR_MODULO,
    GROUPS,
    ISSUE,
    JUMP_UNLESS,
    LESS,
    LESS_OR_EQUAL,
    MAXIMUM,
    MINIMUM,
    MULTIPLY,
    OR,
    PASS,
    READ_PAGE,
    READ_SEMAPHORE,
    READ_TAPE,
    READS,
    REPEAT,
    SELECT,
    SEMAPHORES,
    SENT,
    SET_SEMAPHORE,
    SET_SEMAPHORES,
    SHIFT_LEFT,
    SHIFT_RIGHT,
    STALL,
    SUBTRACT,
    TENSOR_WORD,
    TICKS,
    WAIT,
    WAIT_SEMAPHORE,
    WIDTH,
    WORK,
    WRITE_CORES,
    WRITE_PAGE,
    XOR,
)  # fmt: skip
from .network import BYTES, CORE, CORNER, GROUP, KIND, NOC, REPLY, SEMAPHORE, TARGET, THREAD, TIME, VALUE, Network
from .paths import LATENCY, LAUNCH, PATH_FIELDS, UNTIL, integers

LANES = len(THREADS)
WRITER = LANES - 1
READY, WAITING, STOPPED, ASTRAY = range(4)  # a thread is astray if it names a core or a semaphore that is not there
PACKETS_IN_FLIGHT = 256  # a thread with this many waits for one to move, which takes no time
NO_PATH = -1
NO_PAGE = 1 << 40
SITE, START, END, IS_WAIT, EVENT_FIELDS = range(5)


class Image(NamedTuple):
    """A launch, assembled for one machine."""

    code: np.ndarray
    entries: Sequence[int]  # where each of a core's threads begins in it
    registers: np.ndarray  # by core, thread and number
    places: Sequence[int]  # the cores that take part
    capacities: Sequence[int]  # of each queue
    starts: Sequence[int]  # the cycle in which each of a core's threads begins
    grid_width: int
    tapes: Mapping[int, Sequence[int]]  # by core * LANES + lane
    homes: Sequence[np.ndarray]  # of each tensor's first pages, which the later ones repeat


def _end_to_end(lists: Sequence[Sequence[int] | np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All the lists as one array that is never empty, and where each begins and ends in it."""
    joined = np.concatenate([np.asarray(values, np.int64) for values in (*lists, [0])])
    return joined, np.cumsum([0, *map(len, lists)], dtype=np.int64)


class Engine(Network):
    """It keeps the first `events` of each thread of the `watched` first cores. `run` uses up `steps_left`."""

    def __init__(
        self, image: Image, machine: Machine, is_counting: bool = False, watched: int = 0, events: int = 0
    ) -> None:
        cores, _, self.register_count = image.registers.shape
        threads = cores * LANES
        # A ring's size is a power of two, so that a mask finds a place in it.
        ring_sizes = np.tile(np.repeat([1 << (capacity - 1).bit_length() for capacity in image.capacities], 2), cores)
        # Each thread's path has the thread's number. Then come those of all that it can wait for.
        self.group_paths = threads
        self.semaphore_paths = self.group_paths + threads * GROUPS
        self.queue_paths = self.semaphore_paths + cores * SEMAPHORES
        paths = self.queue_paths + int(ring_sizes.sum())
        super().__init__(machine, image.grid_width, cores, 2 * cores * PACKETS_IN_FLIGHT + 1, paths)
        self.code, self.registers = image.code.ravel(), image.registers.ravel().copy()
        self.grid_width, self.packet_bytes, self.is_counting = image.grid_width, machine.packet_bytes, is_counting
        self.flush_waits = machine.flush_waits
        self.steps_left = integers(1)

        self.counters = np.tile(np.array(image.entries, np.int64) * WIDTH, cores)
        self.issued = np.tile(np.array(image.starts) * TICKS, cores).astype(np.int64)  # each RISC-V's clock
        self.done = self.issued.copy()  # each unit's
        self.paths.reshape(-1, PATH_FIELDS)[:threads, [LAUNCH, UNTIL]] = self.issued[:, np.newaxis]
        self.times = integers(threads, 1)  # how many trips each thread's present one stands for
        self.states, self.ready = integers(threads, STOPPED), integers(threads)
        playing = [place * LANES + lane for place in image.places for lane in range(LANES)]
        self.states[playing], self.ready[: len(playing)] = READY, playing[::-1]
        self.ready_count = integers(1, len(playing))
        tapes = [image.tapes.get(thread, ()) for thread in range(threads)]
        self.tape, self.tape_places = _end_to_end(tapes)
        self.tape_length = len(self.tape)
        self.homes, self.home_starts = _end_to_end(image.homes)
        self.lowest_written = integers(len(self.home_starts) * cores, NO_PAGE)  # by tensor and core

        # By core and end of a queue: how many pages it has pushed or popped, and a ring with the paths of the latest.
        self.ends, self.capacities = 2 * len(image.capacities), np.array(image.capacities, np.int64)
        self.passed, self.waiters = integers(len(ring_sizes)), integers(len(ring_sizes))
        self.masks = (ring_sizes - 1).astype(np.int64)
        self.rings = (np.cumsum(ring_sizes) - ring_sizes).astype(np.int64)
        self.page_paths = integers(ring_sizes.sum())

        self.pending = integers(threads * GROUPS)  # the packets of each group that are on their way
        self.in_flight, self.bytes_sent = integers(threads), integers(threads)
        self.semaphores = integers(cores * SEMAPHORES)

        # By core and instruction.
        self.sites = len(image.code)
        self.visits, self.moved, self.busy, self.waiting = (integers(cores * self.sites) for _ in range(4))
        self.watched, self.event_limit = min(watched, cores) * LANES, events
        self.events, self.event_counts = integers(self.watched * events * EVENT_FIELDS), integers(self.watched)

    def has_ended(self) -> bool:
        return bool(self.ready_count[0] + self.queued[0] == 0)

    def run(self) -> None:
        while self.steps_left[0] > 0 and self.ready_count[0] + self.queued[0] > 0:
            if self.ready_count[0] > 0:
                self.ready_count[0] -= 1
                self.advance(self.ready[self.ready_count[0]])
            else:
                self.steps_left[0] -= 8  # about what a packet takes, in instructions
                self.move(self.earliest_packet())

    def wake(self, thread: int) -> None:
        if self.states[thread] == WAITING:
            self.states[thread] = READY
            self.ready[self.ready_count[0]] = thread
            self.ready_count[0] += 1

    # Threads

    def advance(self, thread: int) -> None:
        core, base = thread // LANES, thread * self.register_count
        counter, times, steps = self.counters[thread], self.times[thread], self.steps_left[0]
        while self.states[thread] == READY and steps > 0:
            here, counter, steps = counter, counter + WIDTH, steps - 1
            opcode, first = self.code[here], base + self.code[here + 1]
            a, b = self.registers[base + self.code[here + 2]], self.registers[base + self.code[here + 3]]
            if opcode >= ISSUE:
                if not self.is_counting:
                    self.play(thread, core, here, self.registers[first], a, b)
                if self.states[thread] == READY:
                    self.visits[core * self.sites + here // WIDTH] += times
                    if opcode >= READ_PAGE:
                        self.moved[core * self.sites + here // WIDTH] += times * a
                else:
                    counter = here
            elif opcode == REPEAT:
                self.registers[first] += b
                if self.registers[first] < a:
                    counter = here + self.code[here + 4] * WIDTH
            elif opcode < SELECT:
                self.registers[first] = self.calculate(opcode, a, b)
            elif opcode == JUMP_UNLESS:
                if not self.registers[first]:
                    counter = here + self.code[here + 4] * WIDTH
            elif opcode == COLLAPSE:
                if self.is_counting:
                    trips = (a - self.registers[first] + b - 1) // b
                    self.registers[base + self.code[here + 4]], times = trips, times * trips
                    self.registers[first] += (trips - 1) * b
            elif opcode == EXPAND:
                if self.is_counting:
                    times //= self.registers[first]
            elif opcode == SELECT:
                self.registers[first] = b if a else self.operand(thread, here, 4)
            elif opcode == READ_SEMAPHORE:
                self.registers[first] = self.semaphores[core * SEMAPHORES + a % SEMAPHORES]
            elif opcode == READ_TAPE:
                self.registers[first] = self.tape[min(self.tape_places[thread], self.tape_length - 1)]
                self.tape_places[thread] += 1
            else:
                self.states[thread] = STOPPED
        self.counters[thread], self.times[thread], self.steps_left[0] = counter, times, steps
        if self.states[thread] == READY:
            self.states[thread] = WAITING
            self.wake(thread)

    def operand(self, thread: int, here: int, number: int) -> int:
        return self.registers[thread * self.register_count + self.code[here + number]]

    def calculate(self, opcode: int, a: int, b: int) -> int:
        if opcode == ADD:
            result = a + b
        elif opcode == MULTIPLY:
            result = a * b
        elif opcode == LESS:
            result = a < b
        elif opcode == SUBTRACT:
            result = a - b
        elif opcode == EQUAL:
            result = a == b
        elif opcode == LESS_OR_EQUAL:
            result = a <= b
        elif opcode == MINIMUM:
            result = min(a, b)
        elif opcode == MAXIMUM:
            result = max(a, b)
        elif opcode == AND:
            result = a & b
        elif opcode == OR:
            result = a | b
        elif opcode == XOR:
            result = a ^ b
        elif opcode == SHIFT_LEFT:
            result = a << (b & 63)
        elif opcode == SHIFT_RIGHT:
            result = a >> (b & 63)
        else:
            # Both arms of a choice are worked out, and the one that is not taken may divide by zero.
            b = b if b else 1
            result = a // b
            if opcode > FLOOR_MODULO and result < 0 and result * b != a:
                result += 1
            if opcode != FLOOR_DIVIDE and opcode != DIVIDE:
                result = a - result * b
        return result

    def play(self, thread: int, core: int, here: int, ticks: int, a: int, b: int) -> None:
        """Either moves the thread's clocks on, or leaves it waiting to try again."""
        opcode, issued, done, awaited = self.code[here], self.issued[thread], self.done[thread], NO_PATH
        if opcode in (WAIT, STALL):
            awaited = self.await_pages(thread, core, a, b)
        elif opcode == PASS:
            self.pass_pages(thread, core * self.ends + a, b, max(issued + ticks, done) + self.operand(thread, here, 4))
        elif opcode >= READ_PAGE:
            ticks = self.transfer(thread, core, here, ticks, a, b)
        elif opcode == BARRIER:
            awaited = self.group_paths + thread * GROUPS + a % GROUPS
            if self.pending[thread * GROUPS + a % GROUPS]:
                self.states[thread] = WAITING
        elif opcode >= SET_SEMAPHORE:
            awaited = self.use_semaphore(thread, core, here, a, b)
        if self.states[thread] == READY:
            until = 0
            if awaited != NO_PATH:
                until = self.end_of(awaited)
                if until > done:
                    self.copy_path(awaited, thread)
            resumed = max(done, until)
            issued = issued + ticks if opcode == STALL else max(issued, until) + ticks
            finished = max(resumed, issued)
            if opcode == WORK:
                finished = max(max(done, issued - ticks) + a, issued)
                issued = max(issued, finished - b)
            self.issued[thread], self.done[thread] = issued, finished
            site = here // WIDTH
            self.waiting[core * self.sites + site] += resumed - done
            self.busy[core * self.sites + site] += finished - resumed
            if thread < self.watched:
                self.record(thread, site, done, resumed, 1)
                self.record(thread, site, resumed, finished, 0)

    def branch(self, thread: int, path: int, time: int) -> None:
        """Makes `path` that of something the thread does at `time`. All since its last wait is its own work."""
        self.copy_path(thread, path)
        self.extend(path, thread % LANES, time)

    def await_pages(self, thread: int, core: int, number: int, count: int) -> int:
        """A reserve or a wait, at the end of a queue with this number. Returns the path of what allows it."""
        end, awaited = core * self.ends + number, NO_PATH
        other = end ^ 1
        if number & 1:
            needed = pushes_needed(count, self.passed[end])
        else:
            needed = pops_needed(count, self.passed[end], self.capacities[number >> 1])
        if self.passed[other] < needed:
            self.states[thread], self.waiters[end] = WAITING, thread
        elif count > 0 and needed > 0:
            awaited = self.page_paths[self.place_in_ring(other, needed - 1)]
        return awaited

    def pass_pages(self, thread: int, end: int, count: int, time: int) -> None:
        """A push or a pop. Its pages share one path, which is kept with the last of them."""
        if count > 0:
            first = self.passed[end]
            path = self.queue_paths + self.place_in_ring(end, first + count - 1)
            self.branch(thread, path, time)
            for page in range(first, first + count):
                self.page_paths[self.place_in_ring(end, page)] = path
            self.passed[end] += count
            self.wake(self.waiters[end ^ 1])

    def place_in_ring(self, end: int, page: int) -> int:
        return self.rings[end] + (page & self.masks[end])

    def use_semaphore(self, thread: int, core: int, here: int, number: int, value: int) -> int:
        """Returns the path of what a wait is for."""
        semaphore, awaited = core * SEMAPHORES + number, NO_PATH
        if number < 0 or number >= SEMAPHORES:
            self.states[thread] = ASTRAY
        elif self.code[here] != WAIT_SEMAPHORE:
            self.change_semaphore(core, number, value, thread, thread % LANES, self.issued[thread])
        elif self.semaphores[semaphore] >= value:
            awaited = self.semaphore_paths + semaphore
        else:
            self.states[thread] = WAITING
        return awaited

    def change_semaphore(self, core: int, number: int, value: int, cause: int, part: int, time: int) -> None:
        """The change comes at `time`, by way of the path `cause` and then `part`."""
        semaphore = core * SEMAPHORES + number
        self.semaphores[semaphore] = value
        self.keep_later(self.semaphore_paths + semaphore, cause, part, time)
        self.wake(core * LANES)
        self.wake(core * LANES + WRITER)

    def keep_later(self, path: int, cause: int, part: int, time: int) -> None:
        """For what waits for several events: `path` becomes that of the latest."""
        if time > self.end_of(path):
            self.copy_path(cause, path)
            self.extend(path, part, time)

    def record(self, thread: int, site: int, start: int, end: int, is_wait: int) -> None:
        count = self.event_counts[thread]
        if end > start and count < self.event_limit:
            event = (thread * self.event_limit + count) * EVENT_FIELDS
            last = event - EVENT_FIELDS if count else event
            if count and self.events[last + SITE] == site and self.events[last + IS_WAIT] == is_wait:
                self.events[last + END] = end
            else:
                self.events[event + SITE], self.events[event + IS_WAIT] = site, is_wait
                self.events[event + START], self.events[event + END] = start, end
                self.event_counts[thread] += 1

    # Packets

    def transfer(self, thread: int, core: int, here: int, ticks: int, size: int, noc: int) -> int:
        """Queues a transfer's packets, and returns the time that the thread takes over the last of them."""
        kind, group, target = self.code[here], self.operand(thread, here, 4), self.operand(thread, here, 5)
        corner = self.operand(thread, here, 6) if kind >= WRITE_CORES else target
        semaphore = self.operand(thread, here, 7) if kind >= SET_SEMAPHORES else 0
        if kind == WRITE_PAGE:
            written = self.operand(thread, here, TENSOR_WORD) * self.cores + core
            self.lowest_written[written] = min(self.lowest_written[written], target)
        if kind <= WRITE_PAGE:
            target = self.cores + self.home_of(self.operand(thread, here, TENSOR_WORD), target)
            corner = target
        elif min(target, corner, semaphore) < 0 or max(target, corner) >= self.cores or semaphore >= SEMAPHORES:
            self.states[thread] = ASTRAY
        if noc < 0 or noc > 1 or group < 0 or group >= GROUPS:
            self.states[thread] = ASTRAY
        spent = 0
        while self.states[thread] == READY and self.bytes_sent[thread] < size:
            if self.in_flight[thread] == PACKETS_IN_FLIGHT:
                self.states[thread] = WAITING
                break
            part = min(size - self.bytes_sent[thread], self.packet_bytes)
            self.bytes_sent[thread] += part
            spent = (self.bytes_sent[thread] + self.packet_bytes - 1) // self.packet_bytes * ticks
            packet, is_read = self.unused_packet(), kind == READ_PAGE
            path = self.path_of(packet)
            self.branch(thread, path, self.issued[thread] + spent)
            if not is_read:
                self.claim_port(noc, core, path, self.passage(part))
            self.packets[packet + TIME], self.packets[packet + KIND] = self.end_of(path), kind
            self.packets[packet + THREAD], self.packets[packet + CORE] = thread, core
            self.packets[packet + NOC], self.packets[packet + GROUP], self.packets[packet + BYTES] = noc, group, part
            self.packets[packet + TARGET], self.packets[packet + CORNER] = target, corner
            self.packets[packet + SEMAPHORE], self.packets[packet + VALUE] = semaphore, self.operand(thread, here, 8)
            self.schedule()
            self.in_flight[thread] += 1
            self.pending[thread * GROUPS + group] += 1
            if is_read or self.flush_waits:
                self.pending[thread * GROUPS + (READS + noc if is_read else SENT)] += 1
        if self.states[thread] == READY:
            self.bytes_sent[thread] = 0
        return spent

    def home_of(self, tensor: int, page: int) -> int:
        start = self.home_starts[tensor]
        return self.homes[start + page % (self.home_starts[tensor + 1] - start)]

    def move(self, packet: int) -> None:
        thread, kind, path = self.packets[packet + THREAD], self.packets[packet + KIND], self.path_of(packet)
        if kind == READ_PAGE:
            self.request(packet)
        else:
            self.carry(packet)
            if kind >= SET_SEMAPHORES:
                self.signal(packet)
            left = self.deliver(packet)
            self.complete(thread, self.packets[packet + GROUP], path, self.end_of(path))
            if kind == REPLY:
                self.complete(thread, READS + self.packets[packet + NOC], path, self.end_of(path))
            elif self.flush_waits:
                self.complete(thread, SENT, path, left)
            self.in_flight[thread] -= 1
            if self.in_flight[thread] == PACKETS_IN_FLIGHT - 1:
                self.wake(thread)

    def complete(self, thread: int, group: int, path: int, time: int) -> None:
        """A `time` before the end of the packet's path leaves out the latency that follows."""
        group += thread * GROUPS
        self.keep_later(self.group_paths + group, path, LATENCY, time)
        self.pending[group] -= 1
        if not self.pending[group]:
            self.wake(thread)

    def signal(self, packet: int) -> None:
        """Changes the semaphore on each core of a carried packet's rectangle."""
        target, corner = self.packets[packet + TARGET], self.packets[packet + CORNER]
        width, number, path = self.grid_width, self.packets[packet + SEMAPHORE], self.path_of(packet)
        for y in range(min(target, corner) // width, max(target, corner) // width + 1):
            for x in range(min(target % width, corner % width), max(target % width, corner % width) + 1):
                core, value = y * width + x, self.packets[packet + VALUE]
                if core < self.cores:
                    if self.packets[packet + KIND] == ADD_TO_SEMAPHORES:
                        value += self.semaphores[core * SEMAPHORES + number]
                    flight = self.flight(self.packets[packet + NOC], self.packets[packet + CORE], core)
                    self.change_semaphore(core, number, value, path, LATENCY, self.end_of(path) + flight)
