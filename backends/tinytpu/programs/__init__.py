"""From layers to programs: a function for each kind of launch, scheduled and lowered to instructions."""
