"""The data layer: read tables and score files into an `Instance`, and read and migrate stored records."""
