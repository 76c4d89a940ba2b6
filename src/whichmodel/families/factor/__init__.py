"""Mean and covariance structures: exploratory, confirmatory and saturated.

Each subpackage imports only those above it in this list.

- `specification`: from lavaan syntax to parameters and the moments that they imply.
- `data`: the standardised columns and their missing-value patterns.
- `estimation`: the likelihood and its maximisation, which gives a `FactorEstimate`.
- `inference`: standard errors, fit indices, diagnostics and nesting of a `FactorEstimate`.
- `posterior`: priors and samplers.
- `ordinal`: the same structures behind ordered items, with a likelihood of their own.
"""
