"""Text fingerprints: the scheme, its C kernel, and the NumPy code that the kernel is tested against."""
