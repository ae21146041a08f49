//! A test-only GPU driver that runs the kernel source on the CPU.
