"""The rest of upstream's import paths. Each leads to our name for the same thing, or to a refusal that says why."""
