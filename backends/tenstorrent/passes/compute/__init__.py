"""Fourth stage: maps become calls on whole tiles, which are made cheaper and then scheduled."""
