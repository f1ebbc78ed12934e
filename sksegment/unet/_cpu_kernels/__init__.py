"""numba kernels for the default network's layers, on small channels-last float32 crops.

At these sizes torch's CPU convolutions spend much of their time reordering memory, have no Winograd
algorithm, and leave oneDNN for a much slower path when a 3D batch holds one crop.
"""
