"""The operators that run a plan, each family with its kernels beside it."""
