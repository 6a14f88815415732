"""IDGNN ("Efficient and Effective Implicit Dynamic Graph Neural Network"): fixed point, gradients and readout."""
