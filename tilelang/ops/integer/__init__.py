"""An integer layer: what it computes, its kernel, and that kernel compiled."""
