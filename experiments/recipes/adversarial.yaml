# A critic makes the codes follow a standard Gaussian (Bourlard and Kabil 2022, section 6.7).
# `sample` draws new rows from it.
base: network
objective:
  latent: adversarial
