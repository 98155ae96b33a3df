"""The built-in simulator. It runs the functions that the printer prints, five threads to a core."""
