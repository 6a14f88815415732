"""HT-Graph: a torch module per block of the paper, and `*_builder` modules that index their inputs."""
