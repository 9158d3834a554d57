HELPER float at_least(float x, float low) { return x < low ? low : x; }

HELPER float at_most(float x, float high) { return x > high ? high : x; }

/* Saturates, and takes NaN to 0. */
HELPER int32_t truncate_float(float x)
{
    return x >= 2147483648.0f ? INT32_MAX : x >= -2147483648.0f ? (int32_t)x : x < 0 ? INT32_MIN : 0;
}

HELPER double floor_double(double x)
{
    const double whole = x > -1e15 && x < 1e15 ? (double)(int64_t)x : x;
    return whole > x ? whole - 1 : whole;
}

HELPER float floor_float(float x)
{
    const float whole = x > -8388608.0f && x < 8388608.0f ? (float)(int32_t)x : x;
    return whole > x ? whole - 1 : whole;
}

HELPER float round_to_even(float x)
{
    const float low = floor_float(x), rest = x - low;
    return rest > 0.5f || (rest == 0.5f && ((int32_t)low & 1)) ? low + 1 : low;
}

typedef union { double value; uint64_t bits; } double_bits;

HELPER double from_bits(uint64_t bits)
{
    double_bits number;
    number.bits = bits;
    return number.value;
}

HELPER uint64_t to_bits(double value)
{
    double_bits number;
    number.value = value;
    return number.bits;
}

/* The functions below work in double precision, so that their results round to the nearest float. */
static double exp_double(double x)
{
    const double bounded = x > 200 ? 200 : x >= -200 ? x : -200;
    const int32_t octaves = (int32_t)(bounded * 1.4426950408889634 + 1023.5);
    const double r = bounded - (octaves - 1023) * 0.6931471805599453;
    const double tail = 1.0 / 720 + r * (1.0 / 5040 + r * (1.0 / 40320 + r * (1.0 / 362880 + r * (1.0 / 3628800))));
    const double series = 1 + r * (1 + r * (0.5 + r * (1.0 / 6 + r * (1.0 / 24 + r * (1.0 / 120 + r * tail)))));
    return x == x ? series * from_bits((uint64_t)octaves << 52) : x;
}

HELPER float exp_float(float x) { return (float)exp_double(x); }

HELPER float expm1_float(float x) { return x > -1e-7f && x < 1e-7f ? x : (float)(exp_double(x) - 1); }

HELPER float logistic_float(float x) { return x < -9 ? exp_float(x) : 1 / (1 + exp_float(-x)); }

HELPER float tanh_float(float x) { return x > -1e-4f && x < 1e-4f ? x : (float)(1 - 2 / (exp_double(2.0 * x) + 1)); }

static double log_double(double x)
{
    int32_t octaves;
    double m, s, series = 0;
    if (!(x > 0)) return x == 0 ? -from_bits((uint64_t)0x7FF << 52) : from_bits((uint64_t)0xFFF << 51);
    if (x - x != 0) return x;
    octaves = (int32_t)(to_bits(x * 1.4142135623730951) >> 52) - 1023;
    m = x * from_bits((uint64_t)(1023 - octaves) << 52);
    s = (m - 1) / (m + 1);
    for (int odd = 15; odd > 0; odd -= 2) series = series * s * s + 2.0 / odd;
    return s * series + octaves * 0.6931471805599453;
}

static float power_float(float base, float exponent)
{
    const int whole = floor_float(exponent) == exponent, odd = whole && floor_float(exponent / 2) != exponent / 2;
    const double size = exponent == 0 ? 1 : exp_double(exponent * log_double(base < 0 && whole ? -base : base));
    return (float)(base < 0 && odd ? -size : size);
}

/* sin(x + quarters * pi / 2). */
static float sine_float(float x, int quarters)
{
    const double turns = x * 0.15915494309189535 + 0.25 * quarters;
    const double r = (turns - floor_double(turns + 0.5)) * 6.283185307179586;
    double series = 1;
    for (int n = 24; n > 0; n -= 2) series = 1 - series * r * r / (n * (n + 1));
    return (float)(r * series);
}

/* By Abramowitz and Stegun's formula 7.1.26, good to 1.5e-7. */
static float gelu_float(float x)
{
    const double z = (x < 0 ? -x : x) * 0.7071067811865476, t = 1 / (1 + 0.3275911 * z);
    const double series = 0.254829592 + t * (-0.284496736 + t * (1.421413741 + t * (-1.453152027 + t * 1.061405429)));
    const double tail = 0.5 * t * series * exp_double(-z * z);
    return (float)(x * (x < 0 ? tail : 1 - tail));
}
