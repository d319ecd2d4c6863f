/* A marker's arguments as 64-bit words: an integer extended by its sign, a pointer's address, or
 * the bits of a double.
 *
 * UST_PACK_(format, arguments...) evaluates each argument once. It declares `ust_words_`, and the
 * constants `ust_count_` and `ust_signs_`, which has a bit for each argument of a signed type.
 * An expression follows it, during which an argument's temporaries, such as a std::string, live.
 */
#ifndef UST_INTERNAL_WORDS_H
#define UST_INTERNAL_WORDS_H

#include "library.h"

#ifdef __cplusplus
/* Templates, where C has macros, so that an argument may hold commas or be a parameter pack. */
extern "C++" {
namespace ust_internal {

template <typename Integer> inline uint64_t word(Integer value)
{
    return static_cast<uint64_t>(value);
}

template <typename Target> inline uint64_t word(Target *pointer)
{
    return reinterpret_cast<uintptr_t>(pointer);
}

inline uint64_t word(decltype(nullptr))
{
    return 0;
}

inline uint64_t word(double value)
{
    uint64_t bits;
    __builtin_memcpy(&bits, &value, sizeof bits);
    return bits;
}

inline uint64_t word(float value)
{
    return word(static_cast<double>(value));
}

inline uint64_t word(long double value)
{
    return word(static_cast<double>(value));
}

template <typename T> struct sign { static const uint32_t bit = __is_enum(T); };
template <> struct sign<char> { static const uint32_t bit = 1; };
template <> struct sign<signed char> { static const uint32_t bit = 1; };
template <> struct sign<short> { static const uint32_t bit = 1; };
template <> struct sign<int> { static const uint32_t bit = 1; };
template <> struct sign<long> { static const uint32_t bit = 1; };
template <> struct sign<long long> { static const uint32_t bit = 1; };

template <typename... None> struct signs { static const uint32_t bits = 0; };
template <typename First, typename... Rest> struct signs<First, Rest...> {
    static const uint32_t bits = sign<First>::bit | (signs<Rest...>::bits << 1 & 0xFFFF);
};

struct unfilled {};

template <typename... Arguments> struct packed : signs<Arguments...> {
    static_assert(sizeof...(Arguments) <= 32, "a marker takes at most 32 arguments");
    static const size_t count = sizeof...(Arguments);
    uint64_t words[count ? count : 1];

    packed(unfilled) : words{} {}
    explicit packed(Arguments... arguments) : words{word(arguments)...} {}
};

template <typename... Arguments>
inline packed<Arguments...> pack(const char *, Arguments... arguments)
{
    return packed<Arguments...>(arguments...);
}

}
}

/* The first line only finds the type, where `decltype` would refuse an argument with a lambda. */
#define UST_PACK_(...)                                                                             \
    auto ust_packed_ = true ? ::ust_internal::unfilled() : ::ust_internal::pack(__VA_ARGS__);      \
    const auto &ust_words_ = ust_packed_.words;                                                    \
    enum { ust_count_ = decltype(ust_packed_)::count, ust_signs_ = decltype(ust_packed_)::bits };  \
    static_cast<void>(ust_packed_ = ::ust_internal::pack(__VA_ARGS__)),

#else

#define UST_PACK_(...)                                                                             \
    const uint64_t ust_words_[] = {UST_FOLD_(UST_WORD_THEN_, 0, __VA_ARGS__)};                     \
    enum {                                                                                         \
        ust_count_ = sizeof ust_words_ / sizeof ust_words_[0] - 1,                                 \
        ust_signs_ = UST_FOLD_(UST_SIGN_THEN_, 0, __VA_ARGS__)                                     \
    };

/* Each of these is `x` if it is of that class of types. Otherwise it is 0, and `x` is not run. */
#define UST_IF_POINTER_(x) __builtin_choose_expr(__builtin_classify_type(x) == 5, (x), 0)
#define UST_IF_FLOAT_(x) __builtin_choose_expr(__builtin_classify_type(x) == 8, (x), 0)
#define UST_IF_INTEGER_(x) __builtin_choose_expr(__builtin_classify_type(x) < 5, (x), 0)

#define UST_WORD_THEN_(x, rest)                                                                    \
    (uint64_t)UST_IF_INTEGER_(x) | (uintptr_t)UST_IF_POINTER_(x) |                                 \
        (((union { double number; uint64_t bits; }){(double)UST_IF_FLOAT_(x)}).bits), rest

#define UST_SIGN_THEN_(x, rest)                                                                    \
    ((__builtin_classify_type(x) < 5 && (__typeof__(+UST_IF_INTEGER_(x)))-1 < 1) |                 \
     ((rest) << 1 & 0xFFFF))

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

#endif
