"""The HTTP server. It requires the optional dependencies `graphtide[server]`."""
