"""Time-series families: each is a `TimeSeriesModel` and its `Process`, on one shared fit."""
