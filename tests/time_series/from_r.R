# Writes from_r.json. Run it in this directory. The series are from R's datasets package:
# AirPassengers (Box and Jenkins 1976), Nile (Cobb 1978) and sunspot.year (WDC-SILSO).
library(forecast)
air <- log(AirPassengers)
gaps <- replace(air, c(30, 31, 77, 144), NA)
step <- as.numeric(seq_along(air) > 60)
describe <- function(fit, ...) {
  ahead <- predict(fit, n.ahead = 14, ...)
  list(loglik = fit$loglik, coef = unname(coef(fit)), se = unname(sqrt(diag(vcov(fit)))),
       mean = as.numeric(ahead$pred), forecast_se = as.numeric(ahead$se))
}
# A large kappa brings R's approximately diffuse start close to the exact one.
fit <- function(y, ...) {
  do.call(arima, list(y, ..., method = "ML", kappa = 1e9, optim.control = list(reltol = 1e-12)))
}
smoothing <- function(y, ...) {
  fit <- ets(y, ...)
  n <- length(y)
  list(loglik = fit$loglik + n * (log(n) - log(2 * pi) - 1) / 2, k = length(fit$par) + 1,
       mean = as.numeric(forecast(fit, 14)$mean))
}
jsonlite::write_json(list(
  nile = as.numeric(Nile), sunspots = as.numeric(sunspot.year),
  airline = describe(fit(air, c(0, 1, 1), c(0, 1, 1))),
  gaps = describe(fit(gaps, c(0, 1, 1), c(0, 1, 1))),
  regressor = describe(fit(air, c(2, 1, 0), c(1, 1, 0), xreg = step), newxreg = rep(1, 14)),
  nile_arma = describe(fit(Nile, c(1, 0, 1))),
  sunspots_loglik = arima(sunspot.year, c(3, 0, 3))$loglik,
  nile_ets = smoothing(Nile, "ANN"),
  air_ets = smoothing(AirPassengers, "MAM", damped = TRUE)
), "from_r.json", digits = 8, auto_unbox = TRUE)
