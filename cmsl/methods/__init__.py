"""The algorithms that backends and presolve levels are made of."""
