# Most codes are zero, by a penalty on their L1 norm (Bourlard and Kabil 2022, equation 18).
base: overcomplete
objective:
  l1: 1.0
