/* The operations that the study times. It compiles this file once for each choice of
   WORD_BITS (32 or 64), DELAYED (0 or 1) and FIELD_BITS, so that every length is a constant.
   ROW is the number of words that Python sets aside for each number.

   Like GCC and Clang, it takes it that >> keeps a negative number's sign. */

#include <stdint.h>
#include <string.h>

#if WORD_BITS == 32
typedef uint32_t unsigned_word;
typedef int32_t signed_word;
typedef uint64_t unsigned_double;
typedef int64_t signed_double;
#else
typedef uint64_t unsigned_word;
typedef int64_t signed_word;
typedef unsigned __int128 unsigned_double;
typedef __int128 signed_double;
#endif

/* The paper credits its gain in part to unrolled loops. Rolled, their own cost would hide it. */
#define unrolled _Pragma("GCC unroll 40")

#if DELAYED
#include "delayed.h"
#else
#include "ordinary.h"
#endif
#include "modular.h"
#include "ecdsa.h"

typedef struct {
    word in[5][ROW], out[2][ROW];
} problem;

/* A shift's second number is its count of bits. No difference is negative. */
#define BITS(p) ((int)(p)->in[1][0])

void do_add(problem *p) { p->out[0][N] = add(p->out[0], p->in[0], p->in[1], N); }
void do_settled_add(problem *p) { p->out[0][N] = add_settled(p->out[0], p->in[0], p->in[1], N); }
#ifdef __x86_64__
void do_settled_add_by_carry_flag(problem *p) {
    p->out[0][N] = add_by_carry_flag(p->out[0], p->in[0], p->in[1], N);
}
#endif
void do_mixed_add(problem *p) { p->out[0][N] = add_mixed(p->out[0], p->in[0], p->in[1], N); }
void do_subtract(problem *p) { subtract(p->out[0], p->in[0], p->in[1], N); }
void do_mixed_subtract(problem *p) { subtract_mixed(p->out[0], p->in[0], p->in[1], N); }
void do_shift_left(problem *p) { shift_left(p->out[0], p->in[0], BITS(p), N); }
void do_mixed_shift_left(problem *p) { shift_left_mixed(p->out[0], p->in[0], BITS(p), N); }
void do_shift_right(problem *p) { shift_right(p->out[0], p->in[0], BITS(p), N); }
void do_mixed_shift_right(problem *p) { shift_right_mixed(p->out[0], p->in[0], BITS(p), N); }
void do_compare(problem *p) { p->out[0][0] = (word)(1 + compare(p->in[0], p->in[1], N)); }
void do_comba_multiplication(problem *p) { multiply(p->out[0], p->in[0], p->in[1]); }
void do_squaring(problem *p) { square(p->out[0], p->in[0]); }
void do_barrett_reduction(problem *p) { reduce(p->out[0], p->in[0], &prime); }
void do_barrett_division(problem *p) { divide(p->out[0], p->out[1], p->in[0], &prime); }

void do_private_key(problem *p) { make_private_key(p->out[0], p->in[0]); }
void do_public_key(problem *p) { make_public_key(p->out[0], p->out[1], p->in[0]); }
void do_sign(problem *p) { sign(p->out[0], p->out[1], p->in[0], p->in[1], p->in[2]); }
void do_verify(problem *p) {
    p->out[0][0] = (word)verify(p->in[0], p->in[1], p->in[2], p->in[3], p->in[4]);
}

/* Makes `calls` calls, on each problem in turn from `next`. As they go through a pointer, the
   compiler cannot merge or drop them. */
void repeat(void (*operation)(problem *), problem *problems, int count, int next, int calls) {
    while (calls--) {
        operation(&problems[next]);
        if (++next == count) next = 0;
    }
}
