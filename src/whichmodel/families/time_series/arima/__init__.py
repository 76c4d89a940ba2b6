"""Seasonal ARIMA models with regressors."""
