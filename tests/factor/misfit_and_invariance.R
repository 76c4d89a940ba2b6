# Writes misfit_and_invariance.json: Rscript misfit_and_invariance.R, in this directory.
suppressMessages({ library(lavaan); library(jsonlite) })

complete <- read.csv("../../src/whichmodel/cli/demos/holzinger_swineford.csv")
incomplete <- complete
for (j in 1:9) incomplete[(seq_len(nrow(complete)) * (2 * j + 1) + j * j) %% 23 < 3, j + 1] <- NA
errors <- 1.5 * sin(outer(seq_len(nrow(complete))^2, 1:4))
complete[paste0("y", 0:3)] <- complete$x1 + outer(complete$x4 / 2, 0:3) + errors
datasets <- list(complete = complete, incomplete = incomplete)
fit_model <- function(spec, ...) {
  fitter <- get(if (is.null(spec$defaults)) "cfa" else spec$defaults)
  fitter(spec$model, data = datasets[[spec$data]], fixed.x = isTRUE(spec$fixed_x), group = spec[["group"]],
         missing = if (spec$data == "incomplete") "ml" else "listwise",
         group.equal = c(spec$group_equal, ""), group.partial = c(spec$group_partial, ""), ...)
}
make_case <- function(model, data = "complete", ...) list(model = model, data = data, ...)
format_parameters <- function(table) trimws(paste(table$lhs, sub("~1", "~ 1", table$op), table$rhs))
three_factors <- "visual =~ x1 + x2 + x3\ntextual =~ x4 + x5 + x6\nspeed =~ x7 + x8 + x9"
curve <- "i =~ 1*y0 + 1*y1 + 1*y2 + 1*y3\ns =~ 0*y0 + 1*y1 + 2*y2 + 3*y3"

syntax <- lapply(list(
  mediation = make_case("x6 ~ c*x1 + b*x4\nx4 ~ a*x1\nindirect := a*b\ntotal := c + (a*b)\nshare := indirect/total"),
  functions = make_case("f =~ x1 + a*x2 + b*x3 + x9; f ~~ v*f; d := sqrt(v) * (a - b)^2 + exp(-a)", "incomplete"),
  group_difference = make_case("x4 ~ c(a, b)*x1 + x9\ndifference := a - b", group = "school"),
  equalities = make_case("f =~ x1 + a*x2 + b*x3 + c*x9; g =~ x4 + d*x5 + e*x6; a == b; c == b; e == 0.9; h := a + d"),
  growth = make_case(curve, defaults = "growth"),
  growth_by_group = make_case(curve, defaults = "growth", group = "school", group_equal = "means"),
  growth_with_predictors = make_case(paste(curve, "i + s ~ x8 + x9", sep = "\n"), defaults = "growth", fixed_x = TRUE),
  lavaan = make_case("f =~ x1 + x2 + x3; g =~ 1*x4 + x5 + x6; f ~~ 1*f; g ~~ g; g ~ x8 + x9
                      x1 ~~ x1; x2 ~~ x2; x3 ~~ x3; x4 ~~ x4; x5 ~~ x5; x6 ~~ x6", defaults = "lavaan", fixed_x = TRUE),
  lavaan_intercepts = make_case("f =~ 1*x4 + x5 + x6; f ~~ f; x4 ~~ x4; x5 ~~ x5; x6 ~~ x6; f + x5 ~ 1", defaults = "lavaan"),
  path = make_case("x4 ~ x1 + x2 + x3; x5 ~ x4; x9 ~ x5", "incomplete", group = "school")
), function(spec) {
  fit <- suppressWarnings(fit_model(spec))
  is_defined <- parTable(fit)$op == ":="
  standardised <- subset(standardizedSolution(fit), op == ":=")
  c(spec, list(indices = as.list(unclass(fitMeasures(fit, c("chisq", "df", "cfi", "tli")))), defined = data.frame(
    name = parTable(fit)$lhs[is_defined], estimate = parTable(fit)$est[is_defined], se = parTable(fit)$se[is_defined],
    standardised = standardised$est.std, standardised_se = standardised$se
  )))
})

misfit <- lapply(list(
  correlated = make_case(three_factors),
  incomplete = make_case(three_factors, "incomplete"),
  structural = make_case("f =~ x1 + x2 + x3; g =~ x4 + x5 + x6; f ~ g + x7; x9 ~ f + x8", fixed_x = TRUE),
  growth = make_case(curve, defaults = "growth"),
  scalar = make_case(three_factors, group = "school", group_equal = c("loadings", "intercepts"))
), function(spec) {
  fit <- fit_model(spec)
  # whichmodel proposes no path that ends at an observed predictor.
  table <- subset(modindices(fit), !(lhs %in% lavNames(fit, "ov.x")))
  residuals <- residuals(fit, type = "cor")
  first <- if (is.null(spec[["group"]])) residuals$cov else residuals[[1]]$cov
  c(spec, list(parameter = format_parameters(table), in_group = table$group, mi = table$mi, epc = table$epc,
               standardised_epc = table$sepc.all, variables = rownames(first), residuals = unclass(first)))
})

levels <- list(configural = NULL, metric = "loadings", scalar = c("loadings", "intercepts"),
               strict = c("loadings", "intercepts", "residuals"))
invariance <- sapply(names(datasets), function(data) {
  fit_level <- function(level, ...) {
    fit_model(make_case(three_factors, data, group = "school", group_equal = levels[[level]], ...), estimator = "MLR")
  }
  fits <- lapply(names(levels), fit_level)
  tests <- do.call(lavTestLRT, unname(fits))[-1, ]
  partial <- lavTestLRT(fits[[2]], fit_level("scalar", group_partial = c("x3 ~ 1", "x7 ~ 1")))
  list(chisq_diff = tests$`Chisq diff`, df_diff = tests$`Df diff`, p_diff = tests$`Pr(>Chisq)`,
       cfi_diff = diff(sapply(fits, fitMeasures, "cfi")), rmsea_diff = diff(sapply(fits, fitMeasures, "rmsea")),
       partial_chisq_diff = partial$`Chisq diff`[2])
}, simplify = FALSE)

scalar <- fit_model(make_case(three_factors, group = "school", group_equal = levels$scalar))
tests <- lavTestScore(scalar)$uni
constrained <- parTable(scalar)[match(tests$lhs, parTable(scalar)$plabel), ]
score_tests <- as.list(setNames(tests$X2, format_parameters(constrained)))

write_json(list(syntax = syntax, misfit = misfit, invariance = invariance, score_tests = score_tests),
           "misfit_and_invariance.json", auto_unbox = TRUE, digits = I(7), na = "null", null = "null")
