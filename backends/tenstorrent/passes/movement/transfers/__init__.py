"""The data movers' code for each way that tiles can take."""
