"""Uses of a learned graph: fitted models, plots, edge losses, and export to other tools."""
