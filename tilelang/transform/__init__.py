"""The passes that the backends share, and TVM scheduling."""
