"""`cail-jax report`: a folder of runs, typeset beside the paper's figures."""
