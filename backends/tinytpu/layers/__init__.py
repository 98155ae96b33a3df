"""From formulas to layers: what the device computes, and the little that the host does between launches."""
