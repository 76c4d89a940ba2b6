# Writes plots.csv (simulated) and from_r.json (R's fits to it). Run it in this folder.
library(splines); library(MASS); library(jsonlite)
set.seed(1); n <- 90
d <- data.frame(x = round(runif(n, 1, 6), 3), z = round(rnorm(n), 3),
                g = sample(c("ash", "elm", "oak"), n, TRUE), h = sample(1:4, n, TRUE),
                w = sample(1:5, n, TRUE), t = round(runif(n, 1, 9), 2))
d$y <- round(exp(1 + 0.3 * d$x + 0.2 * d$z + rnorm(n, 0, 0.3)), 3)
d$count <- rnbinom(n, size = 3, mu = d$t * exp(0.2 * d$x))
d$alive <- rbinom(n, 1, plogis(d$z + 0.3 * (d$x - 3)))
d$s <- rbinom(n, d$w, plogis(d$z)); d$f <- d$w - d$s; d$share <- d$s / d$w
write.csv(d, "plots.csv", row.names = FALSE, quote = FALSE)
new <- data.frame(x = c(0.5, 3, 7), z = c(0, 1, -1), g = c("oak", "ash", "elm"), h = c(1, 2, 4), t = 2)

exact <- glm.control(epsilon = 1e-13, maxit = 200)
record <- function(formula, family = "gaussian", link = NULL, weights = NULL) {
  d$.w <- if (is.null(weights)) rep(1, n) else d[[weights]]
  f <- as.formula(formula)
  fit <- switch(family,
    gaussian = lm(f, d, weights = .w),
    negbin = eval(bquote(glm.nb(.(f), d, weights = .w, link = .(as.name(link)), control = exact))),
    glm(f, get(sub("gamma", "Gamma", family))(link), d, weights = .w, control = exact))
  loglik <- as.numeric(logLik(fit))
  if (family == "gamma") {  # logLik() uses a rough dispersion, not the maximum.
    shape <- gamma.shape(fit, it.lim = 100, eps.max = 1e-12)$alpha * d$.w
    loglik <- sum(dgamma(d$y, shape, shape / fitted(fit), log = TRUE))
  }
  list(formula = formula, family = family, link = link, weights = weights, loglik = loglik,
       n_params = attr(logLik(fit), "df"),
       predicted = unname(suppressWarnings(predict(fit, new, type = "response"))))
}
gaussian <- c("y ~ 1", "y ~ 0 + x", "y ~ x + I(x^2)", "y ~ poly(x, 4) + z", "y ~ factor(h) * x",
  "y ~ g:x", "y ~ g / x", "y ~ 0 + g + factor(h)", "y ~ (x + z + g)^2 - x:z", "y ~ x + g:factor(h)",
  "y ~ log(x) + sqrt(t) + I(z > 0)", "y ~ scale(x):z", "y ~ bs(x, df = 6)", "y ~ ns(x, df = 4) * g",
  "y ~ bs(x, knots = c(2, 4), degree = 1)", "y ~ x + offset(z)", "y ~ I(x^3) + z", "y ~ x + I(2 * x)",
  "y ~ ifelse(g == 'oak', x, 0)", "y ~ poly(x, 2, raw = TRUE):g")
cases <- c(lapply(gaussian, record), list(
  record("y ~ x + g", weights = "w"),
  record("alive ~ x + z", "binomial", "logit"), record("alive ~ x + z", "binomial", "probit"),
  record("alive ~ x * g", "binomial", "cloglog"), record("cbind(s, f) ~ z", "binomial", "logit"),
  record("share ~ z + g", "binomial", "probit", "w"),
  record("count ~ x + offset(log(t))", "poisson", "log"), record("count ~ x + t", "poisson", "sqrt"),
  record("count ~ x + g", "poisson", "log", "w"),
  record("count ~ x + offset(log(t))", "negbin", "log"), record("count ~ x + t", "negbin", "sqrt"),
  record("y ~ x + z", "gamma", "log"), record("y ~ g + z", "gamma", "inverse"),
  record("y ~ g", "gamma", "identity"), record("y ~ x + z", "gamma", "log", "w")))
lines <- sapply(cases, toJSON, auto_unbox = TRUE, digits = 10, null = "null")
writeLines(c("[", paste(lines, collapse = ",\n"), "]"), "from_r.json")
