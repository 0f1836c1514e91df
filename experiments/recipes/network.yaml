# The choices of `auto`, but the network is kept whatever the verdict. The variants build on this.
base: auto
verdict:
  folds: 0
  fallback: false
