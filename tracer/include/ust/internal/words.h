/* A marker's arguments as 64-bit words: an integer extended by its sign, a pointer's address, or
 * the bits of a double.
 *
 * UST_PACK_(format, arguments...) evaluates each argument once. It declares `ust_words_` and three
 * constants: `ust_word_count_`, `ust_count_` of the arguments, and `ust_signs_`, which has a bit for
 * each argument of a signed type.
 * An expression follows it, during which an argument's temporaries, such as a std::string, live.
 */
#ifndef UST_INTERNAL_WORDS_H
#define UST_INTERNAL_WORDS_H

#include "../types.h"
#include "fold.h"

/* As a typed field's length: a C string, of at most `most` bytes. SIZE_MAX is no limit. */
#define UST_UNTIL_NUL_(most) (INT64_MIN + (int64_t)((most) & INT32_MAX))

/* A wrong level gives an undeclared name that says what is wrong. */
#define UST_CHECK_LEVEL_(level) (void)UST_LEVEL_IS_UST_ERROR_TO_UST_TRACE_NOT_##level;
#define UST_LEVEL_IS_UST_ERROR_TO_UST_TRACE_NOT_0 0
#define UST_LEVEL_IS_UST_ERROR_TO_UST_TRACE_NOT_1 0
#define UST_LEVEL_IS_UST_ERROR_TO_UST_TRACE_NOT_2 0
#define UST_LEVEL_IS_UST_ERROR_TO_UST_TRACE_NOT_3 0
#define UST_LEVEL_IS_UST_ERROR_TO_UST_TRACE_NOT_4 0
#define UST_LEVEL_IS_UST_ERROR_TO_UST_TRACE_NOT_5 0

/* Named only in dead code, for the compiler to check the format. Nothing defines it. A mismatch is
 * an error whatever the flags, since it would crash the program only once it is traced. */
__attribute__((__format__(__printf__, 1, 2))) void ust_check_format_(const char *format, ...);

#define UST_CHECK_FORMAT_(...)                                                                     \
    if (0) {                                                                                       \
        _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic error \"-Wformat\"")                \
        ust_check_format_("" __VA_ARGS__);                                                         \
        _Pragma("GCC diagnostic pop")                                                              \
    }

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

    constexpr packed(unfilled) : words{} {}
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
    enum { ust_word_count_ = ust_count_ };                                                         \
    static_cast<void>(ust_packed_ = ::ust_internal::pack(__VA_ARGS__)),

#else

#define UST_PACK_(...)                                                                             \
    const uint64_t ust_words_[] = {UST_FOLD_(UST_WORD_THEN_, 0, __VA_ARGS__)};                     \
    enum {                                                                                         \
        ust_count_ = sizeof ust_words_ / sizeof ust_words_[0] - 1,                                 \
        ust_word_count_ = ust_count_,                                                              \
        ust_signs_ = UST_FOLD_(UST_SIGN_THEN_, 0, __VA_ARGS__)                                     \
    };

/* Each of these is `x` if it is of that class of types. Otherwise it is 0, and `x` is not run. */
#define UST_IF_POINTER_(x) __builtin_choose_expr(__builtin_classify_type(x) == 5, (x), 0)
#define UST_IF_FLOAT_(x) __builtin_choose_expr(__builtin_classify_type(x) == 8, (x), 0)
#define UST_IF_INTEGER_(x) __builtin_choose_expr(__builtin_classify_type(x) < 5, (x), 0)

#define UST_WORD_(x)                                                                               \
    ((uint64_t)UST_IF_INTEGER_(x) | (uintptr_t)UST_IF_POINTER_(x) |                                \
     ((union { double number; uint64_t bits; }){(double)UST_IF_FLOAT_(x)}).bits)
#define UST_WORD_THEN_(x, rest) UST_WORD_(x), rest

#define UST_SIGN_THEN_(x, rest)                                                                    \
    ((__builtin_classify_type(x) < 5 && (__typeof__(+UST_IF_INTEGER_(x)))-1 < 1) |                 \
     ((rest) << 1 & 0xFFFF))

#endif

#endif
