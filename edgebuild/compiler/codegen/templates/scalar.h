/* Integer building blocks. Each has a portable form, and some a quicker one for Arm. They take
   for granted that >> on a negative number keeps its sign, and that conversions wrap. */
#ifdef __GNUC__
#define EB_INLINE static inline __attribute__((always_inline, unused))
/* Stops the compiler from turning a short loop into a library call, or from running out of
   registers by starting all loads at once. */
#define EB_FENCE() __asm__ volatile("" ::: "memory")
typedef uint32_t __attribute__((may_alias)) eb_word;
/* For a function that is all assembly. No option may add code to it, or change how it is called. */
#if defined(__clang__)
#define EB_UNGUARDED no_stack_protector
#elif __GNUC__ >= 11
#define EB_UNGUARDED no_stack_protector, noipa, no_profile_instrument_function
#else
#define EB_UNGUARDED optimize("no-stack-protector"), noclone
#endif
#define EB_ASSEMBLY static __attribute__((naked, noinline, no_instrument_function, EB_UNGUARDED))
#else
#define EB_INLINE static inline
#define EB_FENCE() ((void)0)
typedef uint32_t eb_word;
#endif

#if defined(__GNUC__) && defined(__thumb2__) && defined(__ARMEL__) && !defined(EDGEBUILD_PORTABLE)
#define EB_THUMB2 1
#else
#define EB_THUMB2 0
#endif
#if defined(__GNUC__) && defined(__thumb__) && !defined(EDGEBUILD_PORTABLE)
#define EB_THUMB1 1
#else
#define EB_THUMB1 0
#endif
/* Makes the compiler finish a sum here. On RISC-V, it would first make all products and spill them. */
#if defined(__GNUC__) && defined(__riscv)
#define EB_SETTLE(sum) __asm__ volatile("" : "+r"(sum))
#else
#define EB_SETTLE(sum) ((void)0)
#endif
#if EB_THUMB2 && defined(__ARM_FEATURE_DSP)
#define EB_DSP 1
#else
#define EB_DSP 0
#endif

EB_INLINE int32_t eb_clamp(int32_t x, int32_t low, int32_t high)
{
    x = x < low ? low : x;
    return x > high ? high : x;
}

EB_INLINE int32_t eb_saturate(int32_t x)
{
#if EB_THUMB2
    __asm__("ssat %0, #8, %1" : "=r"(x) : "r"(x));
    return x;
#else
    return (uint32_t)x + 128 < 256 ? x : (x >> 31) ^ 127;
#endif
}

EB_INLINE int32_t eb_saturate_short(int32_t x)
{
#if EB_THUMB2
    __asm__("ssat %0, #16, %1" : "=r"(x) : "r"(x));
    return x;
#else
    return eb_clamp(x, -32768, 32767);
#endif
}

/* addend + a * b / 2^32, with halves rounded up; b is not negative. */
EB_INLINE int32_t eb_multiply_high(int32_t a, int32_t b, int32_t addend)
{
#if EB_DSP
    __asm__("smmlar %0, %1, %2, %3" : "=r"(a) : "r"(a), "r"(b), "r"(addend));
    return a;
#elif defined(__thumb__) && !defined(__thumb2__)
    /* No long multiply here, and the library's is slow: four 16-bit products instead. */
    uint32_t a0 = (uint32_t)a & 0xFFFF, b0 = (uint32_t)b & 0xFFFF;
    int32_t a1 = a >> 16, b1 = b >> 16;
    int32_t middle = a1 * (int32_t)b0 + (int32_t)(a0 * b0 >> 16);
    uint32_t carry = a0 * (uint32_t)b1 + ((uint32_t)middle & 0xFFFF) + 0x8000;
    return addend + a1 * b1 + (middle >> 16) + (int32_t)(carry >> 16);
#else
    int64_t product = (int64_t)a * b;
    return addend + (int32_t)(product >> 32) + (int32_t)((uint32_t)product >> 31);
#endif
}

EB_INLINE int32_t eb_upper_product(int32_t a, int32_t b)
{
    return eb_multiply_high(a, b, 0);
}

/* a * b / 2^31, with halves rounded up. */
EB_INLINE int32_t eb_fraction_product(int32_t a, int32_t b)
{
    return (int32_t)(((int64_t)a * b + 0x40000000) >> 31);
}

/* x / 2^bits, with halves rounded away from zero. */
EB_INLINE int32_t eb_shift_rounding(int32_t x, int32_t bits)
{
    uint32_t mask = ((uint32_t)1 << bits) - 1;
    return (x >> bits) + (((uint32_t)x & mask) > (mask >> 1) + (x < 0));
}

/* The zeros above the highest bit that is set: 32 for 0. */
EB_INLINE int32_t eb_leading_zeros(int32_t x)
{
#if EB_THUMB2
    __asm__("clz %0, %1" : "=r"(x) : "r"(x));
    return x;
#else
    uint32_t rest = (uint32_t)x;
    int32_t count = 32;
    for (int32_t bits = 16; bits > 0; bits >>= 1) {
        if (rest >> bits) {
            rest >>= bits;
            count -= bits;
        }
    }
    return count - (int32_t)rest;
#endif
}

/* Spreads four bytes over two words of 16-bit values: bytes 0 and 2, then bytes 1 and 3. */
EB_INLINE void eb_widen(const int8_t *bytes, int8_t *even, int8_t *odd)
{
#if EB_DSP
    uint32_t word = *(const eb_word *)bytes, half;
    __asm__("sxtb16 %0, %1" : "=r"(half) : "r"(word));
    *(eb_word *)even = half;
    __asm__("sxtb16 %0, %1, ror #8" : "=r"(half) : "r"(word));
    *(eb_word *)odd = half;
#else
    const int16_t values[4] = {bytes[0], bytes[2], bytes[1], bytes[3]};
    memcpy(even, values, 4);
    memcpy(odd, values + 2, 4);
#endif
}

/* Adds up each byte of `count` words that lie `step` bytes apart. Two sums share a word for 256 rounds. */
EB_INLINE void eb_sum_words(const int8_t *from, int32_t step, int32_t count, int32_t sums[4])
{
    sums[0] = sums[1] = sums[2] = sums[3] = -128 * count;
    while (count > 0) {
        const int32_t rounds = count < 256 ? count : 256;
        uint32_t even = 0, odd = 0;
        for (const int8_t *stop = from + rounds * step; from != stop; from += step) {
#if EB_DSP
            const uint32_t word = *(const eb_word *)from ^ 0x80808080u;
            __asm__("uxtab16 %0, %0, %1" : "+r"(even) : "r"(word));
            __asm__("uxtab16 %0, %0, %1, ror #8" : "+r"(odd) : "r"(word));
#else
            even += (uint32_t)(from[0] + 128) + ((uint32_t)(from[2] + 128) << 16);
            odd += (uint32_t)(from[1] + 128) + ((uint32_t)(from[3] + 128) << 16);
#endif
        }
        sums[0] += (int32_t)(even & 0xFFFF);
        sums[1] += (int32_t)(odd & 0xFFFF);
        sums[2] += (int32_t)(even >> 16);
        sums[3] += (int32_t)(odd >> 16);
        count -= rounds;
    }
}

EB_INLINE int32_t eb_halfword(const int8_t *bytes)
{
    int16_t value;
    memcpy(&value, bytes, 2);
    return value;
}
