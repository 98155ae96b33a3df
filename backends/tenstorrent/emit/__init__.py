"""Prints a program as TT-Metal's C++, and as the files of an export."""
