"""What the workload tools ask of a compiled kernel: its images, where they write, and which were run on RTL."""
