"""A model's graph: its nodes, their builder, and what moves and elementwise nodes mean."""
