# Writes outcomes.csv and from_r.json. Run in this directory: Rscript from_r.R
library(MuMIn)
set.seed(15)
n <- 150
d <- data.frame(x = round(rnorm(n), 3), z = round(rnorm(n), 3), g = sample(letters[1:3], n, TRUE))
eta <- 0.5 * d$x + 0.15 * d$z + 0.4 * (d$g == "b")
d$mass <- round(exp(eta + rnorm(n, sd = 0.5)), 3)
d$precision <- sample(1:3, n, TRUE)
d$present <- rbinom(n, 1, plogis(2 * eta))
d$count <- rnbinom(n, mu = exp(1.2 + eta), size = 3) * rbinom(n, 1, plogis(1 - d$z))
d$rating <- as.integer(cut(2 * eta + rlogis(n), c(-Inf, -1, 0.3, 1.5, Inf)))
d$share <- round(rbeta(n, 8 * plogis(eta), 8 * plogis(-eta)), 4)
d$event <- rbinom(n, 1, 0.8)
write.csv(d, "outcomes.csv", row.names = FALSE, quote = FALSE)
new <- d[1:3, ]
strict <- glm.control(epsilon = 1e-13)

get_errors <- function(fit) as.list(sqrt(diag(vcov(fit))))
describe_glm <- function(fit) {
  link <- predict(fit, new, se.fit = TRUE)
  list(
    se = get_errors(fit), p = unname(summary(fit)$coefficients[, 4]),
    prediction_se = unname(predict(fit, new, "response", se.fit = TRUE)$se.fit),
    low = unname(fit$family$linkinv(link$fit - qnorm(0.975) * link$se.fit))
  )
}
describe_lm <- function(fit, inverse = identity) {
  list(
    se = get_errors(fit), p = unname(summary(fit)$coefficients[, 4]),
    coefficient_low = unname(confint(fit)[, 1]),
    low = unname(inverse(predict(fit, new, interval = "confidence")[, "lwr"]))
  )
}
describe_tmb <- function(fit) {
  list(
    se = unname(sqrt(diag(vcov(fit, full = TRUE)))),
    prediction_se = unname(predict(fit, new, type = "response", se.fit = TRUE)$se.fit)
  )
}
d$grade <- factor(d$rating)
ordinal_fit <- ordinal::clm(grade ~ x + g, data = d)
subsets <- function(fit) {
  average <- model.avg(dredge(fit), fit = TRUE)
  table <- function(full) as.data.frame(coefTable(average, full = full, adjust.se = FALSE)[, 1:2])
  list(
    full = table(TRUE), conditional = table(FALSE),
    prediction_se = unname(predict(average, new, type = "response", se.fit = TRUE)$se.fit)
  )
}
options(na.action = "na.fail")
expected <- list(
  weighted = describe_lm(lm(mass ~ x + I(x^2) + g, d, weights = precision)),
  log = describe_lm(lm(log(mass) ~ x * g, d), exp),
  binomial = describe_glm(glm(present ~ x + g, binomial, d, control = strict)),
  poisson = describe_glm(glm(count ~ x + g, poisson, d, control = strict)),
  negbin = describe_tmb(glmmTMB::glmmTMB(count ~ x + g, d, glmmTMB::nbinom2)),
  zero_inflated = describe_tmb(glmmTMB::glmmTMB(count ~ x + g, d, glmmTMB::nbinom2, ~z)),
  hurdle = describe_tmb(glmmTMB::glmmTMB(count ~ x + g, d, glmmTMB::truncated_poisson, ~z)),
  beta = describe_tmb(glmmTMB::glmmTMB(share ~ x + g, d, glmmTMB::beta_family, dispformula = ~z)),
  weibull = list(se = get_errors(survival::survreg(survival::Surv(mass, event) ~ x + g, d))),
  ordinal = list(
    se = get_errors(ordinal_fit),
    probability_se = unname(predict(ordinal_fit, new[c("x", "g")], se.fit = TRUE)$se.fit)
  ),
  multinomial = list(
    se = get_errors(nnet::multinom(factor(rating) ~ x, d, trace = FALSE, reltol = 1e-14))
  ),
  gaussian_subsets = subsets(lm(mass ~ x + z + g, d)),
  binomial_subsets = subsets(glm(present ~ x + z + g, binomial, d, control = strict))
)
jsonlite::write_json(expected, "from_r.json", digits = I(8), auto_unbox = TRUE)
