# A nonlinear layer that is wider than the data, then a linear bottleneck (Bourlard and Kabil 2022,
# section 8.4).
base: network
model:
  expansion: 1.5
