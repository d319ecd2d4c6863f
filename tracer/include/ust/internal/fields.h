/* Typed fields. UST_FIELD and its relatives each make a list: (how, name, value, length).
 *
 * UST_FIND_KINDS_(fields...) evaluates nothing. It declares `ust_k0_` to `ust_k7_`, each of which holds
 * the kinds of three fields, as `ust_abi::catalog::Kind` numbers them.
 *
 * UST_PACK_FIELDS_(fields...) does what UST_PACK_ does. Its words are the values, a zero, and then a
 * length for each value: of elements or of bytes, or what UST_UNTIL_NUL_ gives.
 */
#ifndef UST_INTERNAL_FIELDS_H
#define UST_INTERNAL_FIELDS_H

#include "words.h"

#define UST_NAME_(how, name, value, length) name
#define UST_NAME_THEN_(field, rest) ".asciz \"" UST_NAME_ field "\"\n" rest
#define UST_NAMES_(...) UST_FOLD_(UST_NAME_THEN_, "", ~, __VA_ARGS__)

#define UST_DECLARE_KINDS_(...) UST_DECLARE_24_KINDS_(__VA_ARGS__, ~)
#define UST_THREE_(a, b, c) ((a) | (b) << 8 | (c) << 16)
#define UST_DECLARE_24_KINDS_(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, \
                              x, ...)                                                              \
    enum {                                                                                         \
        ust_k0_ = UST_THREE_(a, b, c),                                                             \
        ust_k1_ = UST_THREE_(d, e, f),                                                             \
        ust_k2_ = UST_THREE_(g, h, i),                                                             \
        ust_k3_ = UST_THREE_(j, k, l),                                                             \
        ust_k4_ = UST_THREE_(m, n, o),                                                             \
        ust_k5_ = UST_THREE_(p, q, r),                                                             \
        ust_k6_ = UST_THREE_(s, t, u),                                                             \
        ust_k7_ = UST_THREE_(v, w, x)                                                              \
    };

#ifdef __cplusplus
#include "values.hpp"

#define UST_VALUE_(how, name, value, length) ::ust_internal::how(value, length)
#define UST_VALUE_THEN_(field, rest) , UST_VALUE_ field rest
#define UST_VALUES_(...) 0 UST_FOLD_(UST_VALUE_THEN_, , ~, __VA_ARGS__)
#define UST_KIND_AT_(at) ::ust_internal::kind_at(at, decltype(ust_types_)())
#define UST_FOUR_KINDS_(at)                                                                        \
    UST_KIND_AT_(at), UST_KIND_AT_((at) + 1), UST_KIND_AT_((at) + 2), UST_KIND_AT_((at) + 3)

/* The first line only finds the types, where `decltype` would refuse a value with a lambda. */
#define UST_FIND_KINDS_(...)                                                                       \
    auto ust_types_ = true ? nullptr : ::ust_internal::types_of(UST_VALUES_(__VA_ARGS__));         \
    UST_DECLARE_KINDS_(UST_FOUR_KINDS_(0), UST_FOUR_KINDS_(4), UST_FOUR_KINDS_(8),                 \
                       UST_FOUR_KINDS_(12), UST_FOUR_KINDS_(16), UST_FOUR_KINDS_(20))

#define UST_PACK_FIELDS_(...)                                                                      \
    auto ust_packed_ = ::ust_internal::blank(ust_types_);                                          \
    const auto &ust_words_ = ust_packed_.words;                                                    \
    enum { ust_count_ = decltype(ust_packed_)::count, ust_signs_ = decltype(ust_packed_)::bits };  \
    enum { ust_word_count_ = 2 * ust_count_ + 1 };                                                 \
    static_cast<void>(ust_packed_ = ::ust_internal::pack_fields(UST_VALUES_(__VA_ARGS__))),

#else

/* 0 for a type that is no number. */
#define UST_NUMBER_KIND_(x, of_char, otherwise)                                                    \
    (__extension__ _Generic((x),                                                                   \
         _Bool: UST_TYPE_BOOL,                                                                     \
         char: (of_char),                                                                          \
         signed char: UST_TYPE_I8,                                                                 \
         unsigned char: UST_TYPE_U8,                                                               \
         short: UST_TYPE_I16,                                                                      \
         unsigned short: UST_TYPE_U16,                                                             \
         int: UST_TYPE_I32,                                                                        \
         unsigned: UST_TYPE_U32,                                                                   \
         long: sizeof(long) == 8 ? UST_TYPE_I64 : UST_TYPE_I32,                                    \
         unsigned long: sizeof(long) == 8 ? UST_TYPE_U64 : UST_TYPE_U32,                           \
         long long: UST_TYPE_I64,                                                                  \
         unsigned long long: UST_TYPE_U64,                                                         \
         float: UST_TYPE_F32,                                                                      \
         double: UST_TYPE_F64,                                                                     \
         default: (otherwise)))

#define UST_IS_POINTER_(x) (__builtin_classify_type(x) == 5)
/* To gcc, a bit-field is an integer of none of the usual types. */
#define UST_IS_BIT_FIELD_(x) (__builtin_classify_type(x) < 5 && sizeof(__typeof__(+UST_IF_INTEGER_(x))) <= 8)

#define ust_plain_KIND_(x)                                                                         \
    UST_NUMBER_KIND_(x, UST_TYPE_CHAR_,                                                            \
                     __extension__ _Generic((x),                                                   \
                         char *: UST_TYPE_STRING,                                                  \
                         const char *: UST_TYPE_STRING,                                            \
                         long double: UST_TYPE_F64,                                                \
                         default: UST_IS_POINTER_(x) * UST_TYPE_POINTER +                          \
                             UST_IS_BIT_FIELD_(x) * UST_TYPE_I64))
#define ust_bytes_KIND_(x) (UST_IS_POINTER_(x) * UST_TYPE_BYTES)
#define ust_string_KIND_(x) (UST_IS_POINTER_(x) * UST_TYPE_STRING)
#define ust_array_KIND_(x)                                                                         \
    (UST_NUMBER_KIND_(*(x), UST_TYPE_I8, -UST_TYPE_ARRAY) + UST_TYPE_ARRAY)

#define UST_KIND_(how, name, value, length) how##KIND_(value)
#define UST_KIND_THEN_(field, rest) UST_KIND_ field, rest
#define UST_REQUIRE_(condition, message) __extension__ _Static_assert(condition, message);
#define UST_CHECK_THEN_(field, rest)                                                               \
    UST_REQUIRE_((UST_KIND_ field) != 0,                                                           \
                 "ust cannot record the type of the field " UST_NAME_ field) rest

#ifdef __clang__
#define UST_UNEVALUATED_(...)                                                                      \
    _Pragma("clang diagnostic push")                                                               \
        _Pragma("clang diagnostic ignored \"-Wunevaluated-expression\"")                           \
            __VA_ARGS__ _Pragma("clang diagnostic pop")
#else
#define UST_UNEVALUATED_(...) __VA_ARGS__
#endif

#define UST_FIND_KINDS_(...)                                                                       \
    UST_UNEVALUATED_(                                                                              \
        UST_REQUIRE_(UST_COUNT_(~, __VA_ARGS__) <= 24, "a marker takes at most 24 fields")         \
        UST_FOLD_(UST_CHECK_THEN_, , ~, __VA_ARGS__)                                               \
        UST_DECLARE_KINDS_(UST_FOLD_(UST_KIND_THEN_, 0, ~, __VA_ARGS__), 0, 0, 0, 0, 0, 0, 0, 0,   \
                           0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0))

#define UST_VALUE_(how, name, value, length) value
#define UST_LENGTH_(how, name, value, length) how##LENGTH_(value, length)
/* A C string ends with its array at the latest, where the compiler knows that. */
#define ust_plain_LENGTH_(x, none)                                                                 \
    UST_UNTIL_NUL_(__builtin_object_size(                                                          \
        __extension__ _Generic((x), char *: (x), const char *: (x), default: ""), 1))
#define ust_bytes_LENGTH_(x, length) length
#define ust_string_LENGTH_(x, length) length
#define ust_array_LENGTH_(x, count) count
#define UST_VALUE_THEN_(field, rest) UST_WORD_(UST_VALUE_ field), rest
#define UST_LENGTH_THEN_(field, rest) (uint64_t)(int64_t)UST_LENGTH_ field, rest
#define UST_VALUE_SIGN_THEN_(field, rest) UST_SIGN_THEN_(UST_VALUE_ field, rest)

#define UST_PACK_FIELDS_(...)                                                                      \
    const uint64_t ust_words_[] = {UST_FOLD_(UST_VALUE_THEN_, 0, ~, __VA_ARGS__),                  \
                                   UST_FOLD_(UST_LENGTH_THEN_, , ~, __VA_ARGS__)};                 \
    enum {                                                                                         \
        ust_count_ = UST_COUNT_(~, __VA_ARGS__),                                                   \
        ust_word_count_ = 2 * ust_count_ + 1,                                                      \
        ust_signs_ = UST_FOLD_(UST_VALUE_SIGN_THEN_, 0, ~, __VA_ARGS__)                            \
    };

#endif

#endif
