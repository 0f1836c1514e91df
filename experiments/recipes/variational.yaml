# Gaussian codes under a standard prior (Bourlard and Kabil 2022, equation 23). `sample` draws new
# rows from it.
base: network
objective:
  latent: variational
  loss: auto
