# Correntropy in place of the squared error, so that outliers have little say (Bourlard and Kabil
# 2022, section 9.5).
base: network
objective:
  loss: correntropy
