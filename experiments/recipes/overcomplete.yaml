# More codes than columns (Bourlard and Kabil 2022, section 6.1). Give --dim.
base: auto
model:
  hidden: []
  code_activation: relu
  init: pytorch
verdict:
  folds: 0
  fallback: false
