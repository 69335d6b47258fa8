"""The backends' interface: the objective, the search state, and the backend protocol."""
