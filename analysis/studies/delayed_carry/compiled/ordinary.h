/* The ordinary form: full, unsigned words, lowest first. Every carry is handed on at once. */

#define VALUE_BITS WORD_BITS
typedef unsigned_word word;

/* Sets r to a + b, and returns the carry. */
static inline word add(word *r, const word *a, const word *b, int n) {
    unsigned_double sum = 0;
    unrolled for (int i = 0; i < n; i++) {
        sum += (unsigned_double)a[i] + b[i];
        r[i] = (word)sum;
        sum >>= WORD_BITS;
    }
    return (word)sum;
}

#define add_settled add

#ifdef __x86_64__
#include <x86intrin.h>

/* The same by the processor's add-with-carry, which plain C cannot ask for. */
static inline word add_by_carry_flag(word *r, const word *a, const word *b, int n) {
    unsigned char carry = 0;
    unrolled for (int i = 0; i < n; i++) {
#if WORD_BITS == 32
        carry = _addcarry_u32(carry, a[i], b[i], &r[i]);
#else
        unsigned long long sum;
        carry = _addcarry_u64(carry, a[i], b[i], &sum);
        r[i] = sum;
#endif
    }
    return carry;
}
#endif

/* Sets r to a - b, and returns the borrow. */
static inline word subtract(word *r, const word *a, const word *b, int n) {
    signed_double difference = 0;
    unrolled for (int i = 0; i < n; i++) {
        difference += (signed_double)a[i] - b[i];
        r[i] = (word)difference;
        difference >>= WORD_BITS;
    }
    return difference != 0;
}

/* Returns -1, 0 or 1. */
static inline int compare(const word *a, const word *b, int n) {
    unrolled for (int i = n - 1; i >= 0; i--)
        if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;
    return 0;
}

/* A shift is by at least one bit and by less than a word. The left one gives n + 1 words. */
static inline void shift_left(word *r, const word *a, int bits, int n) {
    r[0] = a[0] << bits;
    unrolled for (int i = 1; i < n; i++) r[i] = a[i] << bits | a[i - 1] >> (WORD_BITS - bits);
    r[n] = a[n - 1] >> (WORD_BITS - bits);
}

static inline void shift_right(word *r, const word *a, int bits, int n) {
    unrolled for (int i = 0; i < n - 1; i++) r[i] = a[i] >> bits | a[i + 1] << (WORD_BITS - bits);
    r[n - 1] = a[n - 1] >> bits;
}

/* Here every number is binary, so a mixed operation is the plain one. */
#define add_mixed add
#define subtract_mixed subtract
#define shift_left_mixed shift_left
#define shift_right_mixed shift_right

/* The sum of a column of products. A product fills a double word, so it needs a third word. */
typedef struct {
    unsigned_double low;
    word high;
} column;

static inline void add_product(column *sum, word a, word b) {
    unsigned_double product = (unsigned_double)a * b;
    sum->low += product;
    sum->high += sum->low < product;
}

static inline void add_twice(column *sum, column half) {
    unsigned_double low = half.low << 1;
    sum->low += low;
    sum->high += (half.high << 1 | (word)(half.low >> (2 * WORD_BITS - 1))) + (sum->low < low);
}

/* Returns the column's lowest word, and leaves the rest as the next column's carry. */
static inline word take_word(column *sum) {
    word lowest = (word)sum->low;
    sum->low = sum->low >> WORD_BITS | (unsigned_double)sum->high << WORD_BITS;
    sum->high = 0;
    return lowest;
}

static inline word last_word(column sum) { return (word)sum.low; }

/* Sets r to a - b from their lowest n words, for a difference known to fit in n words. */
static inline void small_difference(word *r, const word *a, const word *b, int n) {
    subtract(r, a, b, n);
}

/* Brings r below m. Returns how often m was taken off. */
static inline int correct(word *r, const word *m, int n) {
    int steps = 0;
    for (; compare(r, m, n) >= 0; steps++) subtract(r, r, m, n);
    return steps;
}

/* Sums and differences modulo m are reduced at once, which leaves nothing to finish later. */
static inline void add_modulo(word *r, const word *a, const word *b, const word *m, int n) {
    if (add(r, a, b, n) || compare(r, m, n) >= 0) subtract(r, r, m, n);
}

static inline void subtract_modulo(word *r, const word *a, const word *b, const word *m, int n) {
    if (subtract(r, a, b, n)) add(r, r, m, n);
}

static inline void finish_modulo(word *r, const word *m, int n) { (void)r, (void)m, (void)n; }
