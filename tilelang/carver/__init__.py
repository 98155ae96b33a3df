"""The import path by which existing programs ask about the device."""
