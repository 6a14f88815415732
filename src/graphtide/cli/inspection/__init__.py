"""`inspect`: a summary of a table, and the command that trains on it. Imports neither torch nor Numba."""
