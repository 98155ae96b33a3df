"""First stage: a function for each launch, in tile IR whose ops the device has."""
