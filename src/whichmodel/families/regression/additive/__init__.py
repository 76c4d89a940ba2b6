"""The fitting of models with smooths, by REML, on the solver in `penalised`."""
