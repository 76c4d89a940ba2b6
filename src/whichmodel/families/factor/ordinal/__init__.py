"""Factor models of ordered categories: the graded response model (Samejima 1969).

Each item has a latent response, which follows the model's `Layout`, and is cut at thresholds.

- `responses`, `links`, `polychoric`: the data, the residual distributions and the sample moments.
- `specification`, `structure`, `item_parameters`: from a layout to moments, slopes and cut points.
- `kernels`, `integration`, `likelihood`: the marginal likelihood and its scores.
- `barrier`, `least_squares`, `estimation`: the optimisers, which give an `OrdinalEstimate`.
- `wlsmv`, `covariance`, `nesting`, `diagnostics`, `distribution`, `presentation`, `fit`: results.
- `default_rule`: the choice between this likelihood and the normal one.
"""
