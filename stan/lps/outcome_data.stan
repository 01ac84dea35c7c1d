// There are A treated arms, and the control is arm 1. A cell's students share their residual SD.
int<lower=1> A, stds;
array[N] int<lower=1> arm, cell;
int<lower=0> crossed, P, GY;  // blocks that cut across the groups; the others top the tree
matrix[N, K + crossed] fixed_y;
matrix[N, P] interactions;  // of the arms with the moderators
matrix[K, K] whitening;  // turns coefficients of uncorrelated terms into those of x
array[GY] int<lower=0> parent_y, level_y;
array[N] int<lower=1> leaf_y;

// The family. H outcomes are only known to lie between two edges, of which `cuts` are free.
int<lower=0, upper=1> free_scale;
int<lower=0> H, n_edges, cuts;
vector[N] known_y;
vector[n_edges] known_edges;
array[H] int<lower=1> inexact, above_edge, below_edge;
