// As in the paper, there is a vector of students for each test. Those with fewer tests are padded.
int<lower=1> T, I;
array[T] vector<lower=0, upper=1>[I] seen;
array[T] vector[I] obs; // in SDs of the students' first scores, from their mean
array[T] vector<lower=0>[I] elapsed, dose2, dose3; // years since the test before, and in each tier
real<lower=0> anchor; // when most students are first tested
int<lower=0, upper=1> wiener;

// Each test has one of F forms, whose error is a blend of W windows'. K is 0 for a common error.
int<lower=0> F, W, K;
array[T, I] int<lower=1, upper=F> form;
matrix[F, W] blend;
matrix[W, K] error_basis;
