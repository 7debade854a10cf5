/* Each predefined operation on each C type that allows it, against C's own arithmetic. */

#include <complex.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>

#include "check.h"

enum { N = 37 };

/* `value` gives element `i` of rank `r`, and `result` combines `a` with `b`. */
#define REDUCES(T, type, op, value, result)                    \
    do {                                                       \
        T in[N], out[N];                                       \
        for (int i = 0, r = world_rank; i < N; i++)            \
            in[i] = (value);                                   \
        MPI_Allreduce(in, out, N, type, op, MPI_COMM_WORLD);   \
        for (int i = 0, r = 0; i < N; i++, r = 0) {            \
            T a = (value);                                     \
            for (r = 1; r < world_size; r++) {                 \
                T b = (value);                                 \
                a = (result);                                  \
            }                                                  \
            CHECK(out[i] == a);                                \
        }                                                      \
    } while (0)

#define SMALL ((i * 7 + r * (i + 3)) % 7 - 3)

#define ARITHMETIC(T, type, value)           \
    REDUCES(T, type, MPI_SUM, value, a + b); \
    REDUCES(T, type, MPI_PROD, value, (T)(a * 1ULL * b))
#define ORDER(T, type)                               \
    REDUCES(T, type, MPI_MAX, SMALL, a > b ? a : b); \
    REDUCES(T, type, MPI_MIN, SMALL, a < b ? a : b)
#define LOGIC(T, type)                         \
    REDUCES(T, type, MPI_LAND, SMALL, a && b); \
    REDUCES(T, type, MPI_LOR, SMALL, a || b);  \
    REDUCES(T, type, MPI_LXOR, SMALL, !a != !b)
#define BITS(T, type)                         \
    REDUCES(T, type, MPI_BAND, SMALL, a & b); \
    REDUCES(T, type, MPI_BOR, SMALL, a | b);  \
    REDUCES(T, type, MPI_BXOR, SMALL, a ^ b)

#define INTEGER(T, type) ARITHMETIC(T, type, SMALL); ORDER(T, type); LOGIC(T, type); BITS(T, type)
#define REAL(T, type) ARITHMETIC(T, type, SMALL * 0.5); ORDER(T, type)
#define COMPLEX(T, type) ARITHMETIC(T, type, SMALL + (i % 3 - r % 2) * I)

#define PAIR(T, type)                                                                          \
    for (int sign = -1; sign <= 1; sign += 2) {                                                \
        struct { T value; int index; } in[N], out[N];                                          \
        for (int i = 0, r = world_rank; i < N; i++)                                            \
            in[i].value = SMALL, in[i].index = -r;                                             \
        MPI_Allreduce(in, out, N, type, sign > 0 ? MPI_MAXLOC : MPI_MINLOC, MPI_COMM_WORLD);   \
        for (int i = 0; i < N; i++) {                                                          \
            int best = -9, index = 0;                                                          \
            for (int r = 0; r < world_size; r++)                                               \
                if (sign * SMALL >= best)                                                      \
                    best = sign * SMALL, index = -r;                                           \
            CHECK(out[i].value == sign * best && out[i].index == index);                       \
        }                                                                                      \
    }

/* `long double` keeps its precision, and has the same rules for NaN and zeros as the other reals. */
static void long_double_edges(void) {
    long double in[] = {LDBL_EPSILON, NAN, 1, -0.0L, 0.0L}, start[] = {1, 1, NAN, 0.0L, -0.0L}, out[5];
    MPI_Op ops[] = {MPI_SUM, MPI_MAX, MPI_MIN};
    for (int k = 0; k < LENGTH(ops); k++) {
        memcpy(out, start, sizeof out);
        MPI_Reduce_local(in, out, 5, MPI_LONG_DOUBLE, ops[k]);
        CHECK(out[0] == (ops[k] == MPI_SUM ? 1 + LDBL_EPSILON : ops[k] == MPI_MAX ? 1 : LDBL_EPSILON));
        CHECK(isnan(out[1]) && isnan(out[2]));
        CHECK(!!signbit(out[3]) == (ops[k] == MPI_MIN) && !!signbit(out[4]) == (ops[k] == MPI_MIN));
    }
}

int main(void) {
    start();
    INTEGER(char, MPI_CHAR);
    INTEGER(signed char, MPI_SIGNED_CHAR);
    INTEGER(unsigned char, MPI_UNSIGNED_CHAR);
    INTEGER(short, MPI_SHORT);
    INTEGER(unsigned short, MPI_UNSIGNED_SHORT);
    INTEGER(int, MPI_INT);
    INTEGER(unsigned, MPI_UNSIGNED);
    INTEGER(long, MPI_LONG);
    INTEGER(unsigned long, MPI_UNSIGNED_LONG);
    INTEGER(long long, MPI_LONG_LONG);
    INTEGER(unsigned long long, MPI_UNSIGNED_LONG_LONG);
    INTEGER(int8_t, MPI_INT8_T);
    INTEGER(int16_t, MPI_INT16_T);
    INTEGER(int32_t, MPI_INT32_T);
    INTEGER(int64_t, MPI_INT64_T);
    INTEGER(uint8_t, MPI_UINT8_T);
    INTEGER(uint16_t, MPI_UINT16_T);
    INTEGER(uint32_t, MPI_UINT32_T);
    INTEGER(uint64_t, MPI_UINT64_T);
    INTEGER(MPI_Aint, MPI_AINT);
    INTEGER(MPI_Offset, MPI_OFFSET);
    INTEGER(MPI_Count, MPI_COUNT);
    REAL(float, MPI_FLOAT);
    REAL(double, MPI_DOUBLE);
    REAL(long double, MPI_LONG_DOUBLE);
    COMPLEX(float complex, MPI_C_FLOAT_COMPLEX);
    COMPLEX(double complex, MPI_C_DOUBLE_COMPLEX);
    COMPLEX(long double complex, MPI_C_LONG_DOUBLE_COMPLEX);
    LOGIC(bool, MPI_C_BOOL);
    BITS(unsigned char, MPI_BYTE);
    PAIR(short, MPI_SHORT_INT);
    PAIR(int, MPI_2INT);
    PAIR(long, MPI_LONG_INT);
    PAIR(float, MPI_FLOAT_INT);
    PAIR(double, MPI_DOUBLE_INT);
    PAIR(long double, MPI_LONG_DOUBLE_INT);
    long_double_edges();
    return finish();
}
