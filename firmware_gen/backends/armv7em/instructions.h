#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FEATURE_DSP)
#define HAS_DSP 1
#else
#define HAS_DSP 0
#endif

HELPER int32_t saturate8(int32_t x)
{
#if HAS_DSP
    __asm__("ssat %0, #8, %1" : "=r"(x) : "r"(x));
    return x;
#else
    return clamp_int(x, -128, 127);
#endif
}

HELPER int32_t saturate_unsigned8(int32_t x)
{
#if HAS_DSP
    __asm__("usat %0, #8, %1" : "=r"(x) : "r"(x));
    return x;
#else
    return clamp_int(x, 0, 255);
#endif
}

HELPER int32_t saturate16(int32_t x)
{
#if HAS_DSP
    __asm__("ssat %0, #16, %1" : "=r"(x) : "r"(x));
    return x;
#else
    return clamp_int(x, -32768, 32767);
#endif
}

/* a * b / 2^32, rounded down, plus c. */
HELPER int32_t top_word(int32_t a, int32_t b, int32_t c)
{
#if HAS_DSP
    __asm__("smmla %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(c));
    return a;
#else
    return (int32_t)(((int64_t)a * b) >> 32) + c;
#endif
}

/* a * b / 2^32, halves rounded up, plus c. */
HELPER int32_t top_word_rounded(int32_t a, int32_t b, int32_t c)
{
#if HAS_DSP
    __asm__("smmlar %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(c));
    return a;
#else
    return (int32_t)(((int64_t)a * b + 0x80000000) >> 32) + c;
#endif
}

/* The sum plus the products of the two signed halves of a and b. */
HELPER int32_t add_two_products(int32_t sum, uint32_t a, uint32_t b)
{
#if HAS_DSP
    __asm__("smlad %0, %1, %2, %3" : "=r"(sum) : "r"(a), "r"(b), "r"(sum));
    return sum;
#else
    return add_wrapping(add_wrapping(sum, (int16_t)a * (int16_t)b), (int16_t)(a >> 16) * (int16_t)(b >> 16));
#endif
}

/* The same for their four signed bytes. */
HELPER int32_t add_four_products(int32_t sum, uint32_t a, uint32_t b)
{
#if HAS_DSP
    uint32_t even_a, even_b;
    __asm__("sxtb16 %0, %1" : "=r"(even_a) : "r"(a));
    __asm__("sxtb16 %0, %1" : "=r"(even_b) : "r"(b));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(a) : "r"(a));
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(b) : "r"(b));
    return add_two_products(add_two_products(sum, even_a, even_b), a, b);
#else
    for (int bit = 0; bit < 32; bit += 8) sum = add_wrapping(sum, (int8_t)(a >> bit) * (int8_t)(b >> bit));
    return sum;
#endif
}


#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARM_FP) && __ARM_ARCH_PROFILE == 'M'
#define FPU_BYTES (__ARM_FP & 8 ? 8 : 4)
#else
#define FPU_BYTES 0
#endif

/* The product is rounded before it is added, as tflite-micro's is; a compiler would fuse the two. */
HELPER float add_product(float sum, float a, float b)
{
#if FPU_BYTES
    __asm__("vmla.f32 %0, %1, %2" : "+t"(sum) : "t"(a), "t"(b));
    return sum;
#else
    const float product = a * b;
    return sum + product;
#endif
}

/* x / scale with halves rounded away from zero, saturated to 20 bits. */
HELPER int32_t count_steps(float x, float scale)
{
#if FPU_BYTES == 8
    /* Double precision is ample for the product to round to the very quotient, without a division. */
    float steps = (float)((double)x * (1 / (double)scale));
    int32_t whole;
    __asm__("vcvta.s32.f32 %1, %1\n\tvmov %0, %1\n\tssat %0, #20, %0" : "=r"(whole), "+t"(steps));
    return whole;
#else
    const float steps = at_most(at_least(x / scale, -524288.0f), 524287.0f);
    const int32_t whole = truncate_float(steps);
    return whole + truncate_float(2 * (steps - (float)whole));
#endif
}

HELPER float sqrt_float(float x)
{
#if FPU_BYTES
    __asm__("vsqrt.f32 %0, %1" : "=t"(x) : "t"(x));
    return x;
#else
    double root = from_bits((to_bits(x) >> 1) + ((uint64_t)1023 << 51));
    if (!(x > 0) || x - x != 0) return x < 0 ? (float)from_bits((uint64_t)0xFFF << 51) : x;
    for (int step = 0; step < 4; step++) root = (root + x / root) / 2;
    return (float)root;
#endif
}
