/* Four 32-bit lanes: Helium's instructions, or their meaning in portable C. */
#if EB_THUMB2 && defined(__ARM_FEATURE_MVE)
#include <arm_mve.h>

#define EB_MVE 1
typedef int32x4_t eb_vector;
typedef int32_t __attribute__((vector_size(16), aligned(4), may_alias)) eb_stored_vector;
#define eb_splat vdupq_n_s32
#define eb_load_bytes vldrbq_s32
#define eb_store_bytes vstrbq_s32
#define eb_load_words(from) ((eb_vector)*(const eb_stored_vector *)(from))
#define eb_load_some(from, count) vldrbq_z_s32(from, vctp32q(count))
#define eb_store_some(to, x, count) vstrbq_p_s32(to, x, vctp32q(count))
#define eb_add vaddq_s32
#define eb_multiply vmulq_s32
#define eb_max vmaxq_s32
#define eb_min vminq_s32
#define eb_shift_left vshlq_s32
#define eb_fraction_products vqrdmulhq_s32
#define eb_shift_rounding_up vrshlq_s32

/* Lowers the negative lanes that will be shifted, so that their halves round away from zero. */
EB_INLINE eb_vector eb_lower_negatives(eb_vector x, eb_vector shift)
{
    return vqaddq_s32(x, vshrq_n_s32(vandq_s32(x, shift), 31));
}

#define eb_copy_16(to, from) vstrbq_s8(to, vldrbq_s8(from))
#else
#define EB_MVE 0
typedef struct {
    int32_t lane[4];
} eb_vector;

#define EB_LANES(signature, value) \
    static inline EB_UNUSED eb_vector signature \
    { \
        eb_vector result; \
        for (int i = 0; i < 4; i++) result.lane[i] = (int32_t)(value); \
        return result; \
    }
#ifdef __GNUC__
#define EB_UNUSED __attribute__((unused))
#else
#define EB_UNUSED
#endif

EB_LANES(eb_splat(int32_t x), x)
EB_LANES(eb_load_bytes(const int8_t *from), from[i])
EB_LANES(eb_load_words(const int32_t *from), from[i])
EB_LANES(eb_load_some(const int8_t *from, int count), i < count ? from[i] : 0)
EB_LANES(eb_add(eb_vector a, eb_vector b), (uint32_t)a.lane[i] + (uint32_t)b.lane[i])
EB_LANES(eb_multiply(eb_vector a, eb_vector b), a.lane[i] * b.lane[i])
EB_LANES(eb_max(eb_vector a, eb_vector b), a.lane[i] > b.lane[i] ? a.lane[i] : b.lane[i])
EB_LANES(eb_min(eb_vector a, eb_vector b), a.lane[i] < b.lane[i] ? a.lane[i] : b.lane[i])
EB_LANES(eb_shift_left(eb_vector a, eb_vector b), (uint32_t)a.lane[i] << b.lane[i])
EB_LANES(eb_fraction_products(eb_vector a, eb_vector b), eb_fraction_product(a.lane[i], b.lane[i]))
EB_LANES(eb_shift_rounding_up(eb_vector a, eb_vector b), (a.lane[i] + ((int64_t)1 << -b.lane[i] >> 1)) >> -b.lane[i])
EB_LANES(eb_lower_negatives(eb_vector a, eb_vector b), a.lane[i] - ((a.lane[i] & b.lane[i]) < 0 && a.lane[i] > INT32_MIN))

EB_INLINE void eb_store_some(int8_t *to, eb_vector x, int count)
{
    for (int i = 0; i < 4 && i < count; i++) to[i] = (int8_t)x.lane[i];
}

#define eb_store_bytes(to, x) eb_store_some(to, x, 4)
#define eb_copy_16(to, from) memcpy(to, from, 16)
#endif
