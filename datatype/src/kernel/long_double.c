/* The reduction kernels for `long double` or, if QUAD is defined, for binary128. They follow the rules in scalar.rs. */

#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <string.h>

#if LDBL_MANT_DIG == 113
typedef long double quad;
#else
typedef __float128 quad;
#endif

#ifdef QUAD
typedef quad real;
#define NAME(name) rankwise_quad_##name
enum { IS_X87 = 0 };
#else
typedef long double real;
#define NAME(name) rankwise_long_double_##name
enum { IS_X87 = LDBL_MANT_DIG == 64 };
#endif

typedef unsigned char byte;

_Static_assert(sizeof(real) == 16, "Primitive::LongDouble is 16 bytes");

/* The x87 format fills 10 of its 16 bytes. */
enum { REAL = sizeof(real), SIGNIFICANT = IS_X87 ? 10 : REAL, PAIR = REAL + sizeof(int) };

static real load(const byte *from) {
    real value;
    memcpy(&value, from, REAL);
    return value;
}

/* Stores one NaN for all, and zeroes the padding, so that equal results have equal bytes. */
static void store(byte *to, real value) {
    real canonical = isnan(value) ? (real)NAN : value;
    memcpy(to, &canonical, SIGNIFICANT);
    memset(to + SIGNIFICANT, 0, REAL - SIGNIFICANT);
}

static real extreme(real a, real b, bool greatest) {
    if (isunordered(a, b))
        return NAN;
    bool a_is_less = a == b ? signbit(a) != 0 : a < b;
    return a_is_less == greatest ? b : a;
}

static void complex_product(byte *dst, const byte *left, const byte *right) {
    real a = load(left), b = load(left + REAL), c = load(right), d = load(right + REAL);
    store(dst, a * c - b * d);
    store(dst + REAL, a * d + b * c);
}

#define KERNEL(name, size, step)                                                                 \
    void NAME(name)(byte *dst, const byte *left, const byte *right, size_t bytes) {              \
        for (; bytes >= (size); bytes -= (size), dst += (size), left += (size), right += (size)) \
            step;                                                                                \
    }

KERNEL(sum, REAL, store(dst, load(left) + load(right)))
KERNEL(prod, REAL, store(dst, load(left) * load(right)))
KERNEL(max, REAL, store(dst, extreme(load(left), load(right), true)))
KERNEL(min, REAL, store(dst, extreme(load(left), load(right), false)))
KERNEL(complex_prod, 2 * REAL, complex_product(dst, left, right))

#ifndef QUAD
static void best_pair(byte *dst, const byte *left, const byte *right, bool greatest) {
    real a = load(left), b = load(right);
    int i, j;
    memcpy(&i, left + REAL, sizeof i);
    memcpy(&j, right + REAL, sizeof j);
    bool is_tie = a == b || (isnan(a) && isnan(b));
    bool right_wins = is_tie ? j < i : isnan(b) || (greatest ? b > a : b < a);
    memmove(dst, right_wins ? right : left, PAIR);
}

KERNEL(maxloc, PAIR, best_pair(dst, left, right, true))
KERNEL(minloc, PAIR, best_pair(dst, left, right, false))

/* Converts one value, in place, between `long double` and binary128. */
void rankwise_long_double_convert(byte *value, bool to_quad) {
    quad wide;
    if (to_quad) {
        wide = load(value);
        memcpy(value, &wide, sizeof wide);
    } else {
        memcpy(&wide, value, sizeof wide);
        store(value, (real)wide);
    }
}
#endif
