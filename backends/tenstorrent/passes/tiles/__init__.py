"""Third stage: values and tensors lie in 32x32 tiles, and each value fits a queue."""
