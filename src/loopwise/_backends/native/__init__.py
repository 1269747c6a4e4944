"""The `native` backend: SIMD machine code, on threads."""
