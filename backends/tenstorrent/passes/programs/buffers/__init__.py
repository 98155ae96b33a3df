"""The parts of `assign_buffers`: when each value is live, and which values take turns in one buffer."""
