"""Execute each run in a separate process under hard limits, locally or on a cluster."""
