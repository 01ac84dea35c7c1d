real anchor_mean; // the mean score at the anchor
real<lower=0> obs_std;
real<lower=0, upper=1> obs_rel;
real slope_mu, treat_eff, tier3_eff;
real<lower=0> slope_std;
real<lower=-1, upper=1> slope_corr;
array[wiener] real<lower=0> free_var_innov;
vector[K] error_contrast;
