/* The minimax polynomials of the float32 functions, from the constant term up. scripts/fit_polynomials.py
 * says what each approximates and on which interval, and derives them. */
#ifndef BL_CODEGEN_LOOPS_POLYNOMIALS_H
#define BL_CODEGEN_LOOPS_POLYNOMIALS_H

static const double exp_polynomial[] = {
    1, 1, 0.49999994, 0.166665211, 0.0416682623, 0.0083686728, 0.00138209946};
static const double exp2_polynomial[] = {
    1, 0.693147182, 0.240226477, 0.0555035993, 0.00961850584, 0.00133908063, 0.000153264613};
static const double expm1_polynomial[] = {0.49999997, 0.166665465, 0.0416674353, 0.00836625881,
                                          0.00138706458};
static const double erf_polynomial[] = {0.128379166,  -0.37612626,    0.112835787,   -0.0268533472,
                                        0.0051871622, -0.00079978531, 7.80690316e-05};
static const double log2_erfc_polynomial[] = {0.000271280587, -1.62963712,    -0.913543403,
                                              -0.156414688,   0.036367666,    -0.00606585108,
                                              0.000636708108, -3.12876036e-05};
static const double log2_erfc_from_zero_polynomial[] = {0,
                                                        -1.62790859,
                                                        -0.91841644,
                                                        -0.148481488,
                                                        0.0282535609,
                                                        -0.000774641288,
                                                        -0.00148935418,
                                                        0.000445457816,
                                                        -4.53498869e-05};
static const double log_polynomial[] = {-0.499999881, 0.333333254,  -0.250016093, 0.200020134,  -0.166084304,
                                        0.141805962,  -0.132475004, 0.129147291,  -0.0762317032};
static const double sin_polynomial[] = {-0.166666552, 0.0083321901, -0.000195184082};
static const double cos_polynomial[] = {1, -0.5, 0.0416666456, -0.00138873095, 2.44323292e-05};

#endif
