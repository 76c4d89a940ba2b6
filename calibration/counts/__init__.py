"""How often the count commands recommend the generating count, beside a peer."""
