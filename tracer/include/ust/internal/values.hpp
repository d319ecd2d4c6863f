/* A C++ value as a typed field. Containers and times are known by their members, so that this needs
 * none of their headers, and takes other libraries' types too. */
#ifndef UST_INTERNAL_VALUES_HPP
#define UST_INTERNAL_VALUES_HPP

#include "words.h"

extern "C++" {
#include <type_traits>

namespace ust_internal {

template <int Kind> struct typed {
    uint64_t word;
    int64_t length;
};

template <typename T> struct underlying { typedef T type; };
template <typename T> struct stored_as
    : std::conditional<std::is_enum<T>::value, std::underlying_type<T>, underlying<T>>::type {};

template <typename T, bool = std::is_arithmetic<T>::value> struct arithmetic {
    static constexpr int kind = 0;
};

template <typename T> struct arithmetic<T, true> {
    static constexpr int size = sizeof(T) == 8 ? 3 : sizeof(T) / 2;
    static constexpr int kind = sizeof(T) > 8                    ? 0
                                : std::is_same<T, bool>::value   ? UST_TYPE_BOOL
                                : std::is_floating_point<T>::value ? (size == 2 ? UST_TYPE_F32 : UST_TYPE_F64)
                                : std::is_signed<T>::value       ? UST_TYPE_I8 + size
                                                                 : UST_TYPE_U8 + size;
};

/* Its kind is 0 for a type that is no number or enum. */
template <typename T>
using number = arithmetic<typename stored_as<typename std::remove_cv<T>::type>::type>;

template <typename T> using is_char = std::is_same<typename std::remove_cv<T>::type, char>;

template <typename Element> struct list {
    static_assert(number<Element>::kind != 0, "ust records lists only of numbers, bools and enums");
    typedef typed<UST_TYPE_ARRAY + number<Element>::kind> type;
};

template <typename Element>
using sequence = typename std::conditional<is_char<Element>::value, underlying<typed<UST_TYPE_STRING>>,
                                           list<Element>>::type::type;

/* Of the overloads that fit a value, the one with the highest rank is taken. */
template <int Rank> struct rank : rank<Rank - 1> {};
template <> struct rank<0> {};

inline typed<UST_TYPE_CHAR_> value_of(char value, rank<3>, std::true_type)
{
    return {static_cast<unsigned char>(value), 0};
}

template <typename T, int Kind = number<T>::kind, typename = typename std::enable_if<Kind != 0>::type>
inline typed<Kind> value_of(const T &value, rank<3>, std::false_type)
{
    return {word(static_cast<typename stored_as<typename std::remove_cv<T>::type>::type>(value)), 0};
}

template <typename T, typename = typename std::enable_if<std::is_same<T, long double>::value>::type>
inline typed<UST_TYPE_F64> value_of(const T &value, rank<2>, std::false_type)
{
    return {word(value), 0};
}

/* An array of char holds a C string, which ends with the array at the latest. */
template <typename Element, size_t Count>
inline sequence<Element> value_of(const Element (&elements)[Count], rank<3>, std::false_type)
{
    const int64_t count = Count;
    return {word(&elements[0]), is_char<Element>::value ? INT64_MIN + count : count};
}

template <typename Target>
inline typed<is_char<Target>::value ? UST_TYPE_STRING : UST_TYPE_POINTER>
value_of(Target *pointer, rank<1>, std::false_type)
{
    return {word(pointer), INT64_MIN + INT32_MAX};
}

template <typename T>
inline auto value_of(const T &container, rank<3>, std::false_type)
    -> decltype(void(container.size()), sequence<typename std::remove_pointer<decltype(container.data())>::type>())
{
    return {word(container.data()), static_cast<int64_t>(container.size())};
}

/* A time that does not fit, such as `duration::max()`, becomes the nearest that does. */
template <typename Duration> inline uint64_t nanoseconds(const Duration &duration)
{
    const long double exact = static_cast<long double>(duration.count()) *
                              (1e9L * Duration::period::num / Duration::period::den);
    const long double most = INT64_MAX;
    return word(exact > -most ? static_cast<int64_t>(exact < most ? exact : most) : INT64_MIN);
}

template <typename T, typename = typename T::period>
inline auto value_of(const T &duration, rank<2>, std::false_type)
    -> decltype(void(duration.count()), typed<UST_TYPE_DURATION>())
{
    return {nanoseconds(duration), 0};
}

template <typename T>
inline auto value_of(const T &time, rank<2>, std::false_type)
    -> decltype(void(&T::clock::to_time_t), typed<UST_TYPE_TIME>())
{
    return {nanoseconds(time.time_since_epoch()), 0};
}

/* The time of any other clock is the duration since that clock's start. */
template <typename T>
inline auto value_of(const T &time, rank<1>, std::false_type)
    -> decltype(void(time.time_since_epoch()), typed<UST_TYPE_DURATION>())
{
    return {nanoseconds(time.time_since_epoch()), 0};
}

template <typename T> inline typed<UST_TYPE_U8> value_of(const T &, rank<0>, std::false_type)
{
    static_assert(sizeof(T) == 0, "ust cannot record the type of this UST_FIELD");
    return {0, 0};
}

/* These four are the `how` of a field. What the result points to is the caller's. */

template <typename T>
inline auto ust_plain_(const T &value, int64_t) -> decltype(value_of(value, rank<3>(), is_char<T>()))
{
    return value_of(value, rank<3>(), is_char<T>());
}

template <typename Length> inline typed<UST_TYPE_BYTES> ust_bytes_(const void *bytes, Length length)
{
    return {word(bytes), static_cast<int64_t>(length)};
}

template <typename Length> inline typed<UST_TYPE_STRING> ust_string_(const void *text, Length length)
{
    return {word(text), static_cast<int64_t>(length)};
}

template <typename Element, typename Count>
inline typename list<Element>::type ust_array_(const Element *elements, Count count)
{
    return {word(elements), static_cast<int64_t>(count)};
}

constexpr int nth(int)
{
    return 0;
}

template <typename... Rest> constexpr int nth(int index, int first, Rest... rest)
{
    return index == 0 ? first : nth(index - 1, rest...);
}

template <int Kind>
using sign_of = typename std::conditional<(Kind >= UST_TYPE_I8 && Kind <= UST_TYPE_I64) ||
                                              Kind == UST_TYPE_TIME || Kind == UST_TYPE_DURATION,
                                          int, unsigned>::type;

template <int... Kinds> struct packed_fields : signs<sign_of<Kinds>...> {
    static_assert(sizeof...(Kinds) <= 24, "a marker takes at most 24 fields");
    static const size_t count = sizeof...(Kinds);
    uint64_t words[2 * count + 1];

    constexpr packed_fields() : words{} {}
    explicit packed_fields(typed<Kinds>... values)
        : words{values.word..., 0, static_cast<uint64_t>(values.length)...}
    {
    }
};

template <int... Kinds> inline packed_fields<Kinds...> pack_fields(int, typed<Kinds>... values)
{
    return packed_fields<Kinds...>(values...);
}

/* A null pointer of this type carries the kinds. */
template <int... Kinds> inline packed_fields<Kinds...> *types_of(int, typed<Kinds>...)
{
    return nullptr;
}

template <int... Kinds> constexpr int kind_at(int index, const packed_fields<Kinds...> *)
{
    return nth(index, Kinds...);
}

template <int... Kinds> constexpr packed_fields<Kinds...> blank(const packed_fields<Kinds...> *)
{
    return packed_fields<Kinds...>();
}

}
}

#endif
