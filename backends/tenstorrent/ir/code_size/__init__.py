"""The bytes of code in each of the five binaries of a launch, estimated from above."""
