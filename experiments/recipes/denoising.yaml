# Rebuilds clean rows from corrupted ones (Bourlard and Kabil 2022, equation 22). The noise may also
# be salt-and-pepper or masking.
base: network
objective:
  noise: gaussian
