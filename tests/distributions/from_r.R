# Writes outcomes.csv and from_r.json. Run it in this directory.
suppressMessages({library(glmmTMB); library(ordinal); library(survival); library(nnet)})
set.seed(15)
n <- 150
d <- data.frame(x = rnorm(n), z = rnorm(n), g = sample(c("a", "b", "c"), n, TRUE), w = sample(3, n, TRUE))
mu <- exp(1 + 0.5 * d$x + 0.3 * (d$g == "b"))
d$count <- rnbinom(n, mu = mu, size = 2) * (runif(n) > plogis(-1 + d$z))
d$size <- rweibull(n, 1.6, mu)
d$amount <- rgamma(n, 1.5 * rpois(n, mu / 2)) / 2
d$share <- rbeta(n, mu, 4)
d$s <- rbinom(n, 8, d$share)
d$f <- 8 - d$s
d$heavy <- d$x + rt(n, 3)
d$rating <- findInterval(d$x + rlogis(n), c(-1, 0, 1.5)) + 1
d$label <- c("low", "mid", "high", "top")[d$rating]
limit <- rexp(n, 0.15)
d$event <- as.integer(d$size < limit)
d$time <- pmin(d$size, limit)
d[] <- lapply(d, function(column) if (is.double(column)) signif(column, 5) else column)
write.csv(d, "outcomes.csv", row.names = FALSE, quote = FALSE)

cases <- list()
add_case <- function(fit, estimates, formula, family, ...) {
  cases[[length(cases) + 1]] <<- list(
    arguments = list(formula = formula, family = family, ...),
    loglik = as.numeric(logLik(fit)), n_params = attr(logLik(fit), "df"), estimates = unname(estimates)
  )
}
# At this tolerance nlminb warns of singular convergence, which is harmless.
add_tmb_case <- function(outcome, family, r_family, zi = ~0, disp = ~1, extra = sigma, ...) {
  formula <- paste(outcome, "~ x + g")
  fit <- glmmTMB(as.formula(formula), d, r_family, zi, disp, control = glmmTMBControl(
    optCtrl = list(rel.tol = 1e-13, iter.max = 1000, eval.max = 1000)))
  effects <- fixef(fit)
  is_constant <- length(effects$disp) < 2
  estimates <- c(effects$cond, if (!is_constant) effects$disp, effects$zi, if (is_constant) extra(fit))
  add_case(fit, estimates, formula, family, ...)
}
with_family_parameter <- function(fit) c(sigma(fit), family_params(fit))
add_tmb_case("count", "negbin1", nbinom1)
add_tmb_case("count", "poisson", poisson, ~z, extra = function(fit) NULL, zero_inflation = "~ z")
add_tmb_case("count", "negbin", nbinom2, ~z, zero_inflation = "~ z")
add_tmb_case("count", "negbin", nbinom2, disp = ~z, dispersion = "~ z")
add_tmb_case("count", "negbin", truncated_nbinom2, ~z, hurdle = "~ z")
add_tmb_case("count", "negbin1", truncated_nbinom1, ~1, hurdle = "~ 1")
add_tmb_case("amount", "tweedie", tweedie, extra = with_family_parameter)
add_tmb_case("amount", "gamma", ziGamma("log"), ~x, extra = function(fit) sigma(fit)^-2, hurdle = "~ x")
add_tmb_case("share", "beta", beta_family("probit"), disp = ~z, link = "probit", dispersion = "~ z")
add_tmb_case("cbind(s, f)", "betabinomial", betabinomial)
add_tmb_case("heavy", "student_t", t_family, extra = with_family_parameter)
add_tmb_case("heavy", "gaussian", gaussian, disp = ~g, dispersion = "~ g")
for (link in c("logit", "probit", "cloglog")) {
  fit <- clm(factor(rating) ~ x + g, data = d, link = link)
  add_case(fit, c(fit$beta, fit$alpha), "rating ~ x + g", "ordinal", link = link)
}
fit <- multinom(label ~ x + g, d, trace = FALSE, reltol = 1e-15, maxit = 1000)
add_case(fit, c(t(coef(fit))), "label ~ x + g", "multinomial")
for (family in c("weibull", "lognormal", "loglogistic", "exponential")) {
  fit <- survreg(Surv(time, event) ~ x + g, d, dist = family)
  add_case(fit, c(coef(fit), if (family != "exponential") fit$scale), "Surv(time, event) ~ x + g", family)
}
fit <- survreg(Surv(size) ~ x + g, d, dist = "lognormal")
add_case(fit, c(coef(fit), fit$scale^2), "size ~ x + g", "lognormal")
jsonlite::write_json(cases, "from_r.json", digits = 10, auto_unbox = TRUE, pretty = TRUE)

# The log-likelihoods in test_biochemists_zero_models_match_pscl.
b <- read.csv("biochemists.csv")
print(sapply(list(
  glm(art ~ ., poisson, b), MASS::glm.nb(art ~ ., b),
  pscl::zeroinfl(art ~ ., b), pscl::zeroinfl(art ~ ., b, dist = "negbin", reltol = 1e-14),
  pscl::hurdle(art ~ ., b), pscl::hurdle(art ~ ., b, dist = "negbin")
), logLik), digits = 8)
