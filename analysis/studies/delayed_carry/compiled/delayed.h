/* The delayed-carry form: signed words, lowest first, with an eighth of each kept spare.

   Carries and borrows gather in the spare bits. A number is "settled" when all its words but the
   top one lie in 0..MASK. Its "load" is how many times MASK its largest word may be. A word holds
   a load of 7, and in 32-bit words a column of P-521 holds factors whose loads multiply to 6. */

#define VALUE_BITS (WORD_BITS - WORD_BITS / 8)
#define MASK (((word)1 << VALUE_BITS) - 1)
typedef signed_word word;

/* Neither has a carry out: the top word's spare bits hold it. */
static inline word add(word *r, const word *a, const word *b, int n) {
    unrolled for (int i = 0; i < n; i++) r[i] = a[i] + b[i];
    return 0;
}

static inline word subtract(word *r, const word *a, const word *b, int n) {
    unrolled for (int i = 0; i < n; i++) r[i] = a[i] - b[i];
    return 0;
}

/* Hands on the carries. This is the one step that must run in order. */
static inline void settle(word *r, const word *a, int n) {
    word carry = 0;
    unrolled for (int i = 0; i < n - 1; i++) {
        carry += a[i];
        r[i] = carry & MASK;
        carry >>= VALUE_BITS;
    }
    r[n - 1] = a[n - 1] + carry;
}

/* The whole of an ordinary addition's work. Spare bits leave the carry flag nothing to do. */
static inline word add_settled(word *r, const word *a, const word *b, int n) {
    word carry = 0;
    unrolled for (int i = 0; i < n - 1; i++) {
        carry += a[i] + b[i];
        r[i] = carry & MASK;
        carry >>= VALUE_BITS;
    }
    r[n - 1] = a[n - 1] + b[n - 1] + carry;
    return 0;
}
#define add_by_carry_flag add_settled

static inline int compare_settled(const word *a, const word *b, int n) {
    unrolled for (int i = n - 1; i >= 0; i--)
        if (a[i] != b[i]) return a[i] < b[i] ? -1 : 1;
    return 0;
}

/* Returns -1, 0 or 1. Pending carries could change any word, so it settles the difference. */
static inline int compare(const word *a, const word *b, int n) {
    word carry = 0, any = 0;
    unrolled for (int i = 0; i < n; i++) {
        carry += a[i] - b[i];
        any |= carry & MASK;
        carry >>= VALUE_BITS;
    }
    return carry < 0 ? -1 : (carry | any) != 0;
}

static inline word low_part(word a, int bits) { return (word)((unsigned_word)a << bits & MASK); }

/* A shift is by at least one bit and by less than VALUE_BITS. The left one gives n + 1 words. */
static inline void shift_left(word *r, const word *a, int bits, int n) {
    r[0] = low_part(a[0], bits);
    unrolled for (int i = 1; i < n; i++) r[i] = low_part(a[i], bits) + (a[i - 1] >> (VALUE_BITS - bits));
    r[n] = a[n - 1] >> (VALUE_BITS - bits);
}

/* Only the lowest word loses bits, and no carry is pending below it, so nothing need settle. */
static inline void shift_right(word *r, const word *a, int bits, int n) {
    unrolled for (int i = 0; i < n - 1; i++) r[i] = (a[i] >> bits) + low_part(a[i + 1], VALUE_BITS - bits);
    r[n - 1] = a[n - 1] >> bits;
}

/* The mixed operations take their last number in ordinary binary, with zero words after it. */
static inline word bits_at(const word *binary, unsigned place) {
    const unsigned_word *pair = (const unsigned_word *)binary + place / WORD_BITS;
    return (word)(((unsigned_double)pair[1] << WORD_BITS | pair[0]) >> place % WORD_BITS & MASK);
}

static inline word add_mixed(word *r, const word *a, const word *binary, int n) {
    unrolled for (int i = 0; i < n; i++) r[i] = a[i] + bits_at(binary, i * VALUE_BITS);
    return 0;
}

static inline word subtract_mixed(word *r, const word *a, const word *binary, int n) {
    unrolled for (int i = 0; i < n; i++) r[i] = a[i] - bits_at(binary, i * VALUE_BITS);
    return 0;
}

static inline void shift_left_mixed(word *r, const word *binary, int bits, int n) {
    r[0] = low_part(binary[0], bits);
    unrolled for (int i = 1; i <= n; i++) r[i] = bits_at(binary, i * VALUE_BITS - bits);
}

static inline void shift_right_mixed(word *r, const word *binary, int bits, int n) {
    unrolled for (int i = 0; i < n; i++) r[i] = bits_at(binary, i * VALUE_BITS + bits);
}

/* The sum of a column of products. Thanks to the spare bits, a double word holds it. */
typedef struct {
    signed_double total;
} column;

static inline void add_product(column *sum, word a, word b) { sum->total += (signed_double)a * b; }

static inline void add_twice(column *sum, column half) { sum->total += 2 * half.total; }

/* Returns the column's lowest word, and leaves the rest as the next column's carry. */
static inline word take_word(column *sum) {
    word lowest = (word)(sum->total & MASK);
    sum->total >>= VALUE_BITS;
    return lowest;
}

static inline word last_word(column sum) { return (word)sum.total; }

/* Sets r to a - b from their lowest n words, for a difference known to fit in n words. */
static inline void small_difference(word *r, const word *a, const word *b, int n) {
    const int spare = WORD_BITS - VALUE_BITS;
    subtract(r, a, b, n);
    settle(r, r, n);
    r[n - 1] = (word)((unsigned_word)r[n - 1] << spare) >> spare; /* Keeps the sign. */
}

/* Brings a settled r into 0..m - 1. Returns how often m was taken off, less how often added. */
static inline int correct(word *r, const word *m, int n) {
    int steps = 0;
    for (; r[n - 1] < 0; steps--) {
        add(r, r, m, n);
        settle(r, r, n);
    }
    for (; compare_settled(r, m, n) >= 0; steps++) {
        subtract(r, r, m, n);
        settle(r, r, n);
    }
    return steps;
}

/* Sums and differences modulo m are left as they are, to be multiplied or else finished. */
static inline void add_modulo(word *r, const word *a, const word *b, const word *m, int n) {
    (void)m;
    add(r, a, b, n);
}

static inline void subtract_modulo(word *r, const word *a, const word *b, const word *m, int n) {
    (void)m;
    subtract(r, a, b, n);
}

static inline void finish_modulo(word *r, const word *m, int n) {
    settle(r, r, n);
    correct(r, m, n);
}
