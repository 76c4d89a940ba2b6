"""Data to fits. A family knows no criterion."""
