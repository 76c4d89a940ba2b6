# Writes ratings.csv and from_r.json. Run it in this directory, with lavaan, mirt and jsonlite.
library(lavaan)
library(mirt)
set.seed(17)

n <- 600
group <- rep(c("a", "b"), c(340, 260))
factors <- matrix(rnorm(2 * n), n) %*% chol(matrix(c(1, 0.45, 0.45, 1), 2)) + 0.3 * (group == "b")
loadings <- c(0.8, 0.7, -0.6, 0.55, 0.75, 0.65, 0.7, 0.5)
latent <- sweep(factors[, rep(1:2, each = 4)], 2, loadings, "*") +
  sweep(matrix(rnorm(8 * n), n), 2, sqrt(1 - loadings^2), "*")
cuts <- list(c(-1, 0, 0.9), c(-0.4, 0.5, 1.3), c(-1.2, -0.5, 0.3), c(-0.8, 0.1, 1))
items <- as.data.frame(sapply(1:8, function(j) 1 + findInterval(latent[, j], cuts[[(j - 1) %% 4 + 1]])))
names(items) <- paste0("x", 1:8)
items[matrix(runif(8 * n) < 0.04, n)] <- NA
ratings <- cbind(items, group = group)
write.csv(ratings, "ratings.csv", row.names = FALSE, quote = FALSE, na = "")

syntax <- "f =~ x1 + x2 + x3 + x4\ng =~ x5 + x6 + x7 + x8"
fit_wlsmv <- function(model, ...) {
  cfa(model, ratings, ordered = names(items), missing = "pairwise", parameterization = "theta", ...)
}
get_indices <- function(fit) {
  keys <- c(chisq = "chisq.scaled", df = "df", cfi = "cfi.scaled", tli = "tli.scaled",
            rmsea = "rmsea.scaled", rmsea_high = "rmsea.ci.upper.scaled", srmr = "srmr")
  setNames(as.list(fitMeasures(fit, keys)), names(keys))
}
equal <- c("thresholds", "loadings", "intercepts", "residuals")
correlated <- fit_wlsmv(syntax)
wlsmv <- list(
  correlated = get_indices(correlated),
  residual_covariance = get_indices(fit_wlsmv(paste(syntax, "x1 ~~ x6", sep = "\n"))),
  configural = get_indices(fit_wlsmv(syntax, group = "group")),
  thresholds = get_indices(fit_wlsmv(syntax, group = "group", group.equal = equal[1])),
  metric = get_indices(fit_wlsmv(syntax, group = "group", group.equal = equal[1:2])),
  scalar = get_indices(fit_wlsmv(syntax, group = "group", group.equal = equal[1:3])),
  strict = get_indices(fit_wlsmv(syntax, group = "group", group.equal = equal))
)

answered <- rowSums(!is.na(items[1:4])) > 0
graded <- mirt(items[answered, 1:4], 1, "graded", SE = TRUE, TOL = 1e-7, verbose = FALSE)
estimates <- coef(graded, printSE = TRUE)[1:4]
exploratory <- mirt(items, 2, "graded", TOL = 1e-6, quadpts = 41, verbose = FALSE)

jsonlite::write_json(
  list(
    versions = sapply(c("lavaan", "mirt"), function(name) format(packageVersion(name))),
    wlsmv = wlsmv,
    polychorics = unclass(lavInspect(correlated, "sampstat")$cov),
    graded = list(
      loglik = as.numeric(logLik(graded)),
      estimates = t(sapply(estimates, function(item) item["par", ])),
      se = t(sapply(estimates, function(item) item["SE", ]))
    ),
    exploratory_loglik = as.numeric(logLik(exploratory))
  ),
  "from_r.json", digits = 7, auto_unbox = TRUE
)
