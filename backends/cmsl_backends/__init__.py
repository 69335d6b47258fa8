"""The built-in backends. Each public module or package here defines `BACKEND`."""
