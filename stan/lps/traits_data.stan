// Students run from the L with a log, through the other treated, to the controls. The first E have
// etas of their own, one for each of D traits. Each trait's regression has J terms.
int<lower=0> L, E, D, J;
array[D] matrix[N, J] x_m;
array[D] matrix[J, J] whitening_m;

// There is a location for each trait, set of linked items and arm. Each list of firsts ends with
// one past the last.
int<lower=1> locations;
array[D + 1] int<lower=1> first_location, first_item;
array[locations] int<lower=1> set_location;  // the first of the same set
array[D, E] int<lower=1> location;
matrix[locations, J + GM] location_design;  // the mean of its students' terms and groups

// Responses in order of item. Kind 0 is the observed share, which stands for eta; 1 is Rasch.
int<lower=0> kind, R, S;
array[R] int<lower=1> respondent;  // the place of the student's eta, down one trait after another
vector[R] value;
array[R] int category;
array[S + 1] int<lower=1> first_response, first_intercept;
array[S] int<lower=1> item_location;
vector[kind == 0 ? L : 0] share;

// Rough guides for the sampler, on which the posterior does not depend: each log's information
// about eta, that times the deviation that it suggests, and the sign of each slope.
matrix<lower=0>[E - rows(share), D] information;
matrix[E - rows(share), D] weighted_eta;
vector[S] direction;
