"""Devices, threads, memory limits, progress output, JIT compilation and SIMD intrinsics."""
