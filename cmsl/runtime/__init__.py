"""System resources: time, threads, memory, files, optional packages and the JIT compiler."""
