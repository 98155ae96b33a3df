"""Fifth stage: the queues' waits and pops, and the device calls of all but the transfers."""
