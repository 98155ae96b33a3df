"""The instructions that the engine plays. A kernel is assembled into them, one list for each of its threads.

An instruction is an opcode and OPERANDS words. A word is the number of one of the thread's registers, unless its
name below is in capitals. Time is in ticks.

A thread has two clocks. Its RISC-V issues calls, and its unit of the coprocessor carries them out, later.
Threads meet only in queues, semaphores and the NoC. A queue means what ir/queues.py says. It has two ends, 2q for its
producer and 2q + 1 for its consumer: `WAIT` is a reserve at the one and a wait at the other, and `PASS` a push or a
pop. Circular buffers are queues, and so are the sections of DST and the unpacker's two contexts.
"""

TICKS = 16  # in a cycle
OPERANDS = 9
WIDTH = 1 + OPERANDS

# result, a, b
ADD, SUBTRACT, MULTIPLY, MINIMUM, MAXIMUM, AND, OR, XOR, SHIFT_LEFT, SHIFT_RIGHT = range(10)
EQUAL, LESS, LESS_OR_EQUAL, FLOOR_DIVIDE, FLOOR_MODULO, DIVIDE, MODULO = range(10, 17)
SELECT = 17  # result, condition, a, b
READ_TAPE = 18  # result: the next of the values that were worked out beforehand for this thread
JUMP_UNLESS = 19  # condition, -, -, DISTANCE
REPEAT = 20  # counter, end, step, DISTANCE: steps the counter, and jumps if it is below the end
# When calls are only counted, a loop whose trips are all alike makes its last trip stand for all.
COLLAPSE = 21  # counter, end, step, trips
EXPAND = 22  # trips
READ_SEMAPHORE = 23  # result, semaphore
STOP = 24

# The rest take time. Each begins with the ticks that the RISC-V spends on it.
ISSUE = 25  # ticks
WORK = 26  # ticks, the unit's ticks, how far the RISC-V may be ahead of the unit
WAIT = 27  # ticks, end, pages: the RISC-V waits
STALL = 28  # ticks, end, pages: the unit waits
PASS = 29  # ticks, end, pages, delay: hands them to the other end
BARRIER = 30  # ticks, group of transfers
SET_SEMAPHORE = 31  # ticks, semaphore, value
WAIT_SEMAPHORE = 32  # ticks, semaphore, least value
# ticks for each packet, bytes, NoC, group, and then:
READ_PAGE, WRITE_PAGE = 33, 34  # page, tensor
TENSOR_WORD = 6
WRITE_CORES = 35  # the cores at two corners of a rectangle
SET_SEMAPHORES, ADD_TO_SEMAPHORES = 36, 37  # two corners, semaphore, value

NOCS = 2

# Groups of transfers. Every read is also among READS + its NoC. A write is among SENT until it has left.
READS, WRITES, SENT, ATOMICS, FIRST_TRANSACTION = 0, 2, 3, 4, 5
GROUPS = FIRST_TRANSACTION + 16
SEMAPHORES = 64
