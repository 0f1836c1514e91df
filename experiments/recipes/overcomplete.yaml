# More codes than columns (Bourlard and Kabil 2022, section 6.1). With no penalty it learns the
# identity.
base: network
model:
  overcomplete: 1.25
  hidden: []
  code_activation: relu
  init: pytorch
