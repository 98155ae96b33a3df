"""Finds a fast program that does not hang, for one launch, and cuts larger work into launches."""
