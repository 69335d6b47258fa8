"""The data structures that every layer shares: sets, graphs, families and datasets."""
