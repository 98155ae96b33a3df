"""The timing model: what each call costs, and the playing of a program's threads against each other."""
