"""Building, loading and calling native code."""
