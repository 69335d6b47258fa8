"""Bundled instances; `cmsl.example` finds them."""
