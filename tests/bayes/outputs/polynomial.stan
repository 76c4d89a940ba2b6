data {
  int<lower=0> N;
  int<lower=1> degree;
  vector[N] x;
  vector[N] y;
}
transformed data {
  matrix[N, degree] powers;
  for (d in 1:degree) powers[:, d] = x ^ d;
}
parameters {
  real alpha;
  vector[degree] beta;
  real<lower=0> sigma;
}
model {
  target += -log(sigma);
  y ~ normal(alpha + powers * beta, sigma);
}
generated quantities {
  vector[N] log_lik;
  for (n in 1:N) log_lik[n] = normal_lpdf(y[n] | alpha + powers[n] * beta, sigma);
}
