# A layer that is wider than the data, and codes that are wider still (Bourlard and Kabil 2022,
# section 8.3).
base: overcomplete
model:
  expansion: 1.1
  hidden: auto
