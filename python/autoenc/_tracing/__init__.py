"""Turns a PyTorch module into listed layers, by watching it run on example rows.

1. `recording` notes every torch function that the module calls.
2. `translation` goes back from a result through the calls that made it, and gives each a layer.
   `movement` does that for the calls that only move values about.
3. `halves` finds the codes, and `heads` those of a variational encoder.
4. `listing` writes the layers down with their tensors and the module's own keys.
"""
