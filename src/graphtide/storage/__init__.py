"""The model directory: its manifest, atomic replacement and write-ahead log."""
