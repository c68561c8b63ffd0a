# Writes moderated_t.csv: a seeded matrix and what limma makes of it. Run it in this directory with Rscript.
library(limma)
set.seed(1)
case <- c(rep(1, 4), rep(0, 6))
cohort <- function(name, sds, missing, alike = FALSE) {
  values <- matrix(rnorm(length(sds) * 10, 8, sds), ncol = 10)
  if (alike) values <- t(scale(t(values)))  # so that the prior has infinite degrees of freedom
  values[1:6, case == 1] <- values[1:6, case == 1] + 2
  values <- round(values, 3)
  values[cbind(sample(length(sds), missing), sample(10, missing, TRUE))] <- NA
  colnames(values) <- paste0(ifelse(case == 1, "case", "control"), 1:10)
  fit <- eBayes(lmFit(values, cbind(1, case)))
  message(name, ": prior df ", fit$df.prior)
  data.frame(cohort = name, values, t = fit$t[, 2], p = fit$p.value[, 2], fdr = p.adjust(fit$p.value[, 2], "BH"))
}
table <- rbind(
  cohort("complete", sqrt(2 / rchisq(30, 4)), 0),
  cohort("missing", sqrt(2 / rchisq(30, 4)), 12),
  cohort("equal_variances", rep(1, 30), 0, alike = TRUE)
)
out <- file("moderated_t.csv", "w")
writeLines(sprintf("# Written by moderated_t.R with limma %s on %s", packageVersion("limma"), R.version.string), out)
write.csv(table, out, row.names = FALSE, quote = FALSE)
close(out)
