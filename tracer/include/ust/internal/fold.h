/* Applies a macro to each of up to 32 arguments. */
#ifndef UST_INTERNAL_FOLD_H
#define UST_INTERNAL_FOLD_H

/* UST_FOLD_(f, end, format, a, b) is f(a, f(b, end)). C99 wants something for each `...`: `~`. */
#define UST_FOLD_(f, end, ...) UST_FOLD_BY_(UST_COUNT_(__VA_ARGS__), f, end, __VA_ARGS__, ~)
#define UST_FOLD_BY_(count, ...) UST_FOLD_AFTER_(count, __VA_ARGS__)
#define UST_FOLD_AFTER_(count, f, end, format, ...) UST_FOLD_##count##_(f, end, __VA_ARGS__)

#define UST_COUNT_(...)                                                                            \
    UST_34TH_(__VA_ARGS__, 32, 31, 30, 29, 28, 27, 26, 25, 24, 23, 22, 21, 20, 19, 18, 17, 16, 15, \
              14, 13, 12, 11, 10, 9, 8, 7, 6, 5, 4, 3, 2, 1, 0, ~)
#define UST_34TH_(format, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x,  \
                  y, z, aa, bb, cc, dd, ee, ff, count, ...)                                        \
    count

#define UST_FOLD_0_(f, end, ...) end
#define UST_FOLD_1_(f, end, x, ...) f(x, UST_FOLD_0_(f, end, __VA_ARGS__))
#define UST_FOLD_2_(f, end, x, ...) f(x, UST_FOLD_1_(f, end, __VA_ARGS__))
#define UST_FOLD_3_(f, end, x, ...) f(x, UST_FOLD_2_(f, end, __VA_ARGS__))
#define UST_FOLD_4_(f, end, x, ...) f(x, UST_FOLD_3_(f, end, __VA_ARGS__))
#define UST_FOLD_5_(f, end, x, ...) f(x, UST_FOLD_4_(f, end, __VA_ARGS__))
#define UST_FOLD_6_(f, end, x, ...) f(x, UST_FOLD_5_(f, end, __VA_ARGS__))
#define UST_FOLD_7_(f, end, x, ...) f(x, UST_FOLD_6_(f, end, __VA_ARGS__))
#define UST_FOLD_8_(f, end, x, ...) f(x, UST_FOLD_7_(f, end, __VA_ARGS__))
#define UST_FOLD_9_(f, end, x, ...) f(x, UST_FOLD_8_(f, end, __VA_ARGS__))
#define UST_FOLD_10_(f, end, x, ...) f(x, UST_FOLD_9_(f, end, __VA_ARGS__))
#define UST_FOLD_11_(f, end, x, ...) f(x, UST_FOLD_10_(f, end, __VA_ARGS__))
#define UST_FOLD_12_(f, end, x, ...) f(x, UST_FOLD_11_(f, end, __VA_ARGS__))
#define UST_FOLD_13_(f, end, x, ...) f(x, UST_FOLD_12_(f, end, __VA_ARGS__))
#define UST_FOLD_14_(f, end, x, ...) f(x, UST_FOLD_13_(f, end, __VA_ARGS__))
#define UST_FOLD_15_(f, end, x, ...) f(x, UST_FOLD_14_(f, end, __VA_ARGS__))
#define UST_FOLD_16_(f, end, x, ...) f(x, UST_FOLD_15_(f, end, __VA_ARGS__))
#define UST_FOLD_17_(f, end, x, ...) f(x, UST_FOLD_16_(f, end, __VA_ARGS__))
#define UST_FOLD_18_(f, end, x, ...) f(x, UST_FOLD_17_(f, end, __VA_ARGS__))
#define UST_FOLD_19_(f, end, x, ...) f(x, UST_FOLD_18_(f, end, __VA_ARGS__))
#define UST_FOLD_20_(f, end, x, ...) f(x, UST_FOLD_19_(f, end, __VA_ARGS__))
#define UST_FOLD_21_(f, end, x, ...) f(x, UST_FOLD_20_(f, end, __VA_ARGS__))
#define UST_FOLD_22_(f, end, x, ...) f(x, UST_FOLD_21_(f, end, __VA_ARGS__))
#define UST_FOLD_23_(f, end, x, ...) f(x, UST_FOLD_22_(f, end, __VA_ARGS__))
#define UST_FOLD_24_(f, end, x, ...) f(x, UST_FOLD_23_(f, end, __VA_ARGS__))
#define UST_FOLD_25_(f, end, x, ...) f(x, UST_FOLD_24_(f, end, __VA_ARGS__))
#define UST_FOLD_26_(f, end, x, ...) f(x, UST_FOLD_25_(f, end, __VA_ARGS__))
#define UST_FOLD_27_(f, end, x, ...) f(x, UST_FOLD_26_(f, end, __VA_ARGS__))
#define UST_FOLD_28_(f, end, x, ...) f(x, UST_FOLD_27_(f, end, __VA_ARGS__))
#define UST_FOLD_29_(f, end, x, ...) f(x, UST_FOLD_28_(f, end, __VA_ARGS__))
#define UST_FOLD_30_(f, end, x, ...) f(x, UST_FOLD_29_(f, end, __VA_ARGS__))
#define UST_FOLD_31_(f, end, x, ...) f(x, UST_FOLD_30_(f, end, __VA_ARGS__))
#define UST_FOLD_32_(f, end, x, ...) f(x, UST_FOLD_31_(f, end, __VA_ARGS__))

#endif
