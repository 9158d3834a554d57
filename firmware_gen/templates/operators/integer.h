typedef uint32_t MAY_ALIAS four_bytes;

HELPER int32_t clamp_int(int32_t x, int32_t low, int32_t high) { return x < low ? low : x > high ? high : x; }

HELPER int32_t add_wrapping(int32_t a, int32_t b) { return (int32_t)((uint32_t)a + (uint32_t)b); }

HELPER int32_t subtract_wrapping(int32_t a, int32_t b) { return (int32_t)((uint32_t)a - (uint32_t)b); }

HELPER int32_t multiply_wrapping(int32_t a, int32_t b) { return (int32_t)((uint32_t)a * (uint32_t)b); }

HELPER int32_t divide_int(int32_t a, int32_t b) { return b == 0 ? 0 : b == -1 ? subtract_wrapping(0, a) : a / b; }

HELPER int32_t floor_mod_int(int32_t a, int32_t b)
{
    const int32_t rest = b == 0 || b == -1 ? 0 : a % b;
    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

HELPER int32_t floor_divide_int(int32_t a, int32_t b)
{
    return divide_int(a, b) - (floor_mod_int(a, b) != 0 && (a < 0) != (b < 0));
}

HELPER int leading_zeros(uint32_t x)
{
#if defined(__GNUC__)
    return x ? __builtin_clz(x) : 32;
#else
    int count = 32;
    for (; x; x >>= 1) count--;
    return count;
#endif
}

/* a * b / 2^31, halves rounded up. */
HELPER int32_t high_multiply(int32_t a, int32_t b) { return (int32_t)(((int64_t)a * b + 0x40000000) >> 31); }

/* Halves are rounded away from zero. */
HELPER int32_t rounding_shift(int32_t x, int right)
{
    return right == 0 ? x : right > 31 ? 0 : (int32_t)(((int64_t)x + (1 << (right - 1)) - (x < 0)) >> right);
}

HELPER int32_t saturating_shift(int32_t x, int left)
{
    return x > INT32_MAX >> left ? INT32_MAX : x < INT32_MIN >> left ? INT32_MIN : (int32_t)((uint32_t)x << left);
}

/* x * mantissa * 2^(shift - 31), rounded twice as TFLite does. */
HELPER int32_t scale_any(int32_t x, int32_t mantissa, int shift)
{
    const int left = shift > 0 ? shift : 0;
    return rounding_shift(high_multiply(left > 31 ? 0 : (int32_t)((uint32_t)x << left), mantissa), left - shift);
}

/* The same, plus an offset, where x * 2^shift and x are within 30 bits and offset * 2^-shift within 29. */
HELPER int32_t scale_small(int32_t x, int32_t mantissa, int shift, int32_t offset)
{
    const int left = shift > 0 ? shift : 0, right = left - shift;
    const int32_t addend = (int32_t)(((uint32_t)offset << right) + (1u << right >> 1));
    return (top_word_rounded(x * (2 << left), mantissa, addend) + (x >> 31 & -(right > 0))) >> right;
}

/* x / 2^(right + 1), rounded twice as TFLite does. */
HELPER int32_t scale_by_shift(int32_t x, int right) { return (x + 2 * (x >> 31) + (1 << right) + 1) >> (right + 1); }

/* Halves are rounded away from zero. */
HELPER int32_t scale_in_double(int32_t x, double factor)
{
    const volatile double real = x * factor; /* rounded before it is added to */
    return real > 1e9 ? 1000000000 : real < -1e9 ? -1000000000 : (int32_t)(real < 0 ? real - 0.5 : real + 0.5);
}

/* A 64-bit sum times a 16-bit mantissa, rounded once. */
HELPER int32_t scale_wide(int64_t x, int32_t mantissa, int right)
{
    return (int32_t)((int64_t)((uint64_t)x * (uint32_t)mantissa + ((uint64_t)1 << (right - 1))) >> right);
}

/* The same for a sum within 32 bits, with the mantissa in the top half and 16 taken off the shift. */
HELPER int32_t scale_once(int32_t x, int32_t mantissa, int right)
{
    return top_word(x, mantissa, 1 << (right - 1)) >> right;
}

HELPER int32_t refine_reciprocal(int32_t estimate, int32_t half)
{
    return estimate + 4 * top_word_rounded(estimate, 2 * ((1 << 29) - high_multiply(half, estimate)), 0);
}

/* 1 / (1 + x) in Q0, for x from 0 to 1, by three Newton steps. */
static int32_t one_over_one_plus(int32_t x)
{
    const int32_t half = (x >> 1) + (1 << 30), first = top_word_rounded(half, -2021161080, 1515870810);
    const int32_t estimate = refine_reciprocal(refine_reciprocal(refine_reciprocal(first, half), half), half);
    return estimate >> 30 ? INT32_MAX : 2 * estimate;
}

/* In Q0, of x with its leading zeros shifted out. */
HELPER int32_t reciprocal(uint32_t x) { return one_over_one_plus((int32_t)((x << leading_zeros(x)) ^ 0x80000000u)); }

static int32_t divide_quantized(int32_t a, int32_t b, int32_t mantissa, int shift)
{
    const int32_t dividend = b < 0 ? -a : a;
    const uint32_t divisor = (uint32_t)(b < 0 ? -b : b);
    const int headroom = leading_zeros((uint32_t)(dividend < 0 ? ~dividend : dividend)) - 1;
    const int32_t inverse = divisor ? reciprocal(divisor) : -1515870788; /* what tflite-micro makes of 1 / 0 */
    const int32_t quotient = high_multiply((int32_t)((uint32_t)dividend << headroom), inverse);
    const int right = 31 - leading_zeros(divisor) + headroom - shift;
    return rounding_shift(high_multiply(quotient, mantissa), right > 0 ? right : 0);
}

/* 1 / sqrt(x) as a mantissa and a shift, by five Newton steps. */
HELPER int32_t inverse_sqrt(int32_t x, int *shift)
{
    const int pairs = (leading_zeros((uint32_t)x) - 1) / 2 - 1;
    int32_t half, estimate = 1 << 28;
    *shift = x <= 1 || pairs > 11 ? 0 : pairs - 11;
    if (x <= 1) return INT32_MAX;
    half = (((pairs < 0 ? x >> 2 : x << 2 * pairs) >> 1) + 1) >> 1;
    for (int step = 0; step < 5; step++) { /* The estimate stays from 1 to 2, so only its cube can saturate. */
        const int32_t cube = top_word_rounded(2 * top_word_rounded(2 * estimate, estimate, 0), estimate, 0);
        const int32_t correction = top_word_rounded(2 * half, cube >> 25 ? INT32_MAX : cube << 6, 0);
        estimate = (top_word_rounded(3 << 28, estimate, 0) - correction) * 8;
    }
    return top_word_rounded(2 * estimate, 1518500250, 0) << (pairs > 11 ? pairs - 11 : 0);
}

/* The logarithm of x >= 1, from Q12 to Q5: whole quarter-octaves, plus a rational function of the rest. */
static int32_t log_q12(int32_t x)
{
    const int32_t sqrt_half = 1518500250, fourth_root_half = 1805811301;
    const int zeros = leading_zeros((uint32_t)x), lower_zeros = leading_zeros((uint32_t)high_multiply(x, sqrt_half)) - 1;
    const int32_t first = saturating_shift(high_multiply(saturating_shift(x, zeros - 1), sqrt_half), 1);
    const int32_t second = saturating_shift(x, lower_zeros), rest = first < second ? first : second;
    const int32_t quarters = zeros <= lower_zeros ? 4 * (12 - zeros) + 1 : 4 * (12 - lower_zeros) - 1;
    const int32_t q = 2 * (rest - fourth_root_half), q2 = high_multiply(q, q);
    const int32_t middle = (int32_t)(((int64_t)rest + fourth_root_half + 1) / 2);
    const int32_t numerator = high_multiply(q, rest) + high_multiply(high_multiply(q, q2), 117049297);
    const int32_t factor = 1057819769 + q + high_multiply(127690142, q2);
    const int32_t inverse = one_over_one_plus(high_multiply(middle, factor) + high_multiply(638450708, q));
    const int32_t fraction = high_multiply(rounding_shift(numerator, 6), inverse);
    return saturating_shift(high_multiply(quarters * (1 << 23), 1488522236) + fraction, 1);
}

/* Between the 513 samples of a table over all int16 values. */
HELPER int32_t interpolate(int32_t x, const int16_t *table)
{
    const int16_t *const low = table + 256 + (x >> 7);
    return low[0] + (((low[1] - low[0]) * (x & 127) + 64) >> 7);
}

/* A step of the sigmoid table holds its value in the top half, and the rise to the next in the bottom half. */
HELPER int32_t sigmoid_between(int32_t x, int bits, const uint32_t *steps)
{
    const uint32_t size = (uint32_t)(x < 0 ? -x : x), index = size >> bits;
    const uint32_t step = steps[index < 255 ? index : 255];
    return (int32_t)((step >> 16 << bits) + (size & ((1u << bits) - 1)) * (step & 0xFFFF));
}

/* From units of 1 / 12288 to units of 1 / 32768. */
HELPER int32_t logistic16(int32_t x, const uint32_t *steps)
{
    const int32_t value = sigmoid_between(x, 9, steps), capped = value < 0xFFFF << 9 ? value : 0x7FFF << 10;
    return (((capped ^ x >> 31) & 0x1FFFFFF) + 512) >> 10;
}

HELPER int32_t tanh16(int32_t x, const uint32_t *steps)
{
    return (((sigmoid_between(x, 8, steps) - (1 << 23)) ^ x >> 31) + 128) >> 8;
}

HELPER int64_t wide_total(const int32_t *pieces, int count, int stride, int64_t bias)
{
    uint64_t total = (uint64_t)bias;
    for (int piece = 0; piece < count; piece++) total += (uint64_t)pieces[piece * stride];
    return (int64_t)total;
}
