# Writes curves.csv (simulated) and from_mgcv.json. Run `Rscript from_mgcv.R` in this directory.
library(mgcv)
set.seed(1)
n <- 180
d <- data.frame(x = round(runif(n), 3), z = round(rexp(n), 3), g = rep(c("a", "b", "c"), n / 3))
d$w <- round(runif(n, 0.5, 2), 2)
f <- sin(2 * pi * d$x)
d$y <- round(f + sqrt(d$z) + (d$g == "b") * 2 * d$x^2 + rnorm(n, sd = 0.4), 3)
d$count <- rnbinom(n, size = 4, mu = d$w * exp(1 + f))
d$event <- rbinom(n, 1, plogis(1.5 * f))
d$share <- round(rbeta(n, 8 * plogis(f), 8 * plogis(-f)), 4)
d$site <- sprintf("s%02d", rep(1:15, each = n / 15))
d$y_site <- round(f + rnorm(15)[factor(d$site)] + rnorm(n, sd = 0.4), 3)
write.csv(d, "curves.csv", row.names = FALSE, quote = FALSE)
d$g <- factor(d$g)
d$site <- factor(d$site)
new <- data.frame(x = c(-0.1, 0.3, 0.8), z = c(0.5, 1, 2), g = c("a", "b", "c"), w = 1)

# For these families, mgcv uses the expected information, and takes the dispersion as known.
use_observed_information <- function(m) {
  get_loglik <- function(eta_steps, theta_steps) {
    mu <- m$family$linkinv(m$linear.predictors + 1e-4 * eta_steps)
    theta <- m$family$getTheta(TRUE) * exp(1e-4 * theta_steps)
    if (m$family$link == "log") return(dnbinom(m$y, size = theta, mu = mu, log = TRUE))
    dbeta(m$y, theta * mu, theta * (1 - mu), log = TRUE)
  }
  x <- model.matrix(m)
  curvatures <- (2 * get_loglik(0, 0) - get_loglik(1, 0) - get_loglik(-1, 0)) / 1e-8
  theta_curvature <- sum(2 * get_loglik(0, 0) - get_loglik(0, 1) - get_loglik(0, -1)) / 1e-8
  mixed <- (get_loglik(1, -1) + get_loglik(-1, 1) - get_loglik(1, 1) - get_loglik(-1, -1)) / 4e-8
  information <- crossprod(x, curvatures * x)
  penalty <- 0 * information
  penalty[-1, -1] <- m$sp * m$smooth[[1]]$S[[1]]
  m$edf <- diag(solve(information + penalty, information))
  m$Vp <- solve(information + penalty - tcrossprod(crossprod(x, mixed)) / theta_curvature)
  m
}

summarise_fit <- function(formula, family = "gaussian", r_family = family, weights = NULL) {
  d$row_weights <- if (is.null(weights)) 1 else d[[weights]]
  m <- gam(as.formula(formula), r_family, d, weights = row_weights, method = "REML")
  loglik <- logLik(m)
  if (inherits(m$family, "extended.family")) m <- use_observed_information(m)
  p <- predict(m, new, type = "response", se.fit = TRUE)
  list(
    formula = formula, family = family, weights = weights, loglik = as.numeric(loglik),
    edf = I(unname(summary(m)$edf)), n_params = attr(loglik, "df"),
    prediction = as.vector(p$fit), se = as.vector(p$se.fit),
    curve = as.vector(predict(m, new, type = "terms")[, m$smooth[[1]]$label])
  )
}
fits <- list(
  summarise_fit("y ~ s(x) + s(z) + g"),
  summarise_fit("y ~ s(x, bs='cr', k=7) + s(z, bs='ps')", weights = "w"),
  summarise_fit("y ~ s(x, bs='cc') + z"),
  summarise_fit("y ~ g + s(x, by=g)"),
  summarise_fit("y ~ s(x, by=w) + s(z, k=4, fx=TRUE)"),
  summarise_fit("count ~ s(x) + s(z) + offset(log(w))", "poisson"),
  summarise_fit("count ~ s(x) + offset(log(w))", "negbin", nb()),
  summarise_fit("event ~ s(x) + z", "binomial"),
  summarise_fit("share ~ s(x)", "beta", betar())
)
m <- gam(y_site ~ s(x) + s(site, bs = "re"), data = d, method = "REML")
p <- predict(m, cbind(new, site = "s01"), exclude = "s(site)", se.fit = TRUE)
mixed <- list(edf = summary(m)$edf[1], prediction = as.vector(p$fit), se = as.vector(p$se.fit))
jsonlite::write_json(
  list(new = new, fits = fits, mixed = mixed), "from_mgcv.json",
  digits = 7, auto_unbox = TRUE, null = "null"
)
