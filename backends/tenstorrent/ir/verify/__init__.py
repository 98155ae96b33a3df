"""The static verifiers of device programs. They read the table of device calls, and none of the passes' reasoning."""
