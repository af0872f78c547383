"""Other libraries' kernels, to time beside ours."""
