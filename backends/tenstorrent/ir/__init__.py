"""The types that carry the compiler's decisions, the device calls with their costs, and the verifiers.

It imports nothing else of the backend.
"""
