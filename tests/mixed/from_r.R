# Writes the data sets of this directory, and from_r.json. Run it here, with lme4 and glmmTMB.
#
# The data are distributed with lme4: sleepstudy is from Belenky et al. (2003), Penicillin and
# Pastes from Davies and Goldsmith (1972), and cbpp from Lesnoff et al. (2004).
library(lme4)
library(glmmTMB)

save_data <- function(data, name) {
  names(data) <- tolower(names(data))
  write.csv(data, paste0(name, ".csv"), row.names = FALSE, quote = FALSE)
  data
}
sleep <- save_data(sleepstudy, "sleepstudy")
penicillin <- save_data(Penicillin, "penicillin")
pastes <- save_data(Pastes[1:3], "pastes")
herds <- save_data(cbpp, "cbpp")
ticks <- read.csv("../../src/whichmodel/cli/demos/grouse_ticks.csv")

control <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
fit_ml <- function(formula, data) lmer(formula, data, REML = FALSE, control = control)

describe_fit <- function(fit, data, formula, family = "gaussian") {
  loglik <- logLik(fit)
  list(
    data = data, formula = formula, family = family, loglik = as.numeric(loglik),
    n_params = attr(loglik, "df"), coefficients = I(unname(unlist(fixef(fit))))
  )
}
describe_linear <- function(formula, name, data) describe_fit(fit_ml(formula, data), name, formula)
tick_formula <- "ticks ~ factor(year) + scale(height) + (1 | location / brood)"
cases <- list(
  describe_linear("reaction ~ days + (1 | subject)", "sleepstudy", sleep),
  describe_linear("reaction ~ days + (days | subject)", "sleepstudy", sleep),
  describe_linear("reaction ~ days + (days || subject)", "sleepstudy", sleep),
  describe_linear("reaction ~ days + (0 + days | subject)", "sleepstudy", sleep),
  describe_linear("strength ~ (1 | batch / cask)", "pastes", pastes),
  describe_linear("diameter ~ (1 | plate) + (1 | sample)", "penicillin", penicillin),
  describe_fit(glmmTMB(as.formula(tick_formula), ticks, poisson), "ticks", tick_formula, "poisson")
)

# The log density of the rows `test` given the others, under the parameters fitted to the others.
score_held_out <- function(formula, data, test) {
  fit <- fit_ml(formula, data[-test, ])
  terms <- lFormula(formula, data)
  lambda <- terms$reTrms$Lambdat
  lambda@x <- getME(fit, "theta")[terms$reTrms$Lind]
  v <- sigma(fit)^2 * (as.matrix(crossprod(lambda %*% terms$reTrms$Zt)) + diag(nrow(data)))
  r <- model.response(terms$fr) - drop(terms$X %*% fixef(fit))
  log_density <- function(i) {
    -(determinant(2 * pi * v[i, i])$modulus + sum(r[i] * solve(v[i, i], r[i]))) / 2
  }
  as.numeric(log_density(seq_along(r)) - log_density(-test))
}
slopes <- reaction ~ days + (days | subject)
crossed <- diameter ~ (1 | plate) + (1 | sample)
slope_fit <- fit_ml(slopes, sleep)
herd_fit <- glmer(
  cbind(incidence, size - incidence) ~ period + (1 | herd), herds, binomial, nAGQ = 25
)

jsonlite::write_json(
  list(
    cases = cases,
    new_subjects = unname(sapply(split(1:180, sleep$subject), score_held_out, formula = slopes, data = sleep)),
    new_rows = sapply(1:12, score_held_out, formula = slopes, data = sleep),
    new_plates = unname(sapply(split(1:144, penicillin$plate), score_held_out, formula = crossed, data = penicillin)),
    slope_modes = unname(as.matrix(ranef(slope_fit)$subject)),
    slope_fitted = unname(fitted(slope_fit)[1:12]),
    slope_sds = as.data.frame(VarCorr(slope_fit))$sdcor[1:3],
    slope_reml_se = unname(sqrt(diag(as.matrix(vcov(lmer(slopes, sleep)))))),
    herd_coefficients = unname(fixef(herd_fit)),
    herd_se = unname(sqrt(diag(as.matrix(vcov(herd_fit))))),
    herd_sd = unname(getME(herd_fit, "theta"))
  ),
  "from_r.json", digits = 9, auto_unbox = TRUE
)
