/* A user's program, written against the libraries that edgebuild 0.1.0 exported.
 *
 * `app MODEL` runs each sample on standard input and writes its result to standard output.
 * `app` alone prints what the headers say of the models.
 */
#include <stdio.h>
#include <string.h>

#include "digits.h"
#include "memory.h"
#include "mobile.h"

/* The models take turns in one arena. */
static _Alignas(16) union {
    uint8_t digits[DIGITS_ARENA_BYTES];
    uint8_t memory[MEMORY_ARENA_BYTES];
    uint8_t mobile[MOBILE_ARENA_BYTES];
} arena;

static int run_digits(void)
{
    int8_t *image = digits_input_0(&arena);
    const int8_t *scores = digits_output_0(&arena);
    while (fread(image, DIGITS_INPUT_0_BYTES, 1, stdin)) {
        if (digits_run(&arena) != 0)
            return 1;
        fwrite(scores, DIGITS_OUTPUT_0_BYTES, 1, stdout);
    }
    return 0;
}

static int run_mobile(void)
{
    float *image = mobile_input_0(&arena);
    const float *scores = mobile_output_0(&arena);
    while (fread(image, sizeof *image, MOBILE_INPUT_0_ELEMENTS, stdin)) {
        if (mobile_run(&arena) != 0)
            return 1;
        fwrite(scores, sizeof *scores, MOBILE_OUTPUT_0_ELEMENTS, stdout);
    }
    return 0;
}

static int run_memory(void)
{
    memset(&arena, 0x5A, sizeof arena);
    memory_reset(&arena);
    while (fread(memory_input_0(&arena), MEMORY_INPUT_0_BYTES, 1, stdin)) {
        if (memory_run(&arena) != 0)
            return 1;
        fwrite(memory_output_0(&arena), MEMORY_OUTPUT_0_BYTES, 1, stdout);
        /* All but the state is free between runs. */
        memset(arena.memory + MEMORY_STATE_BYTES, 0x5A, MEMORY_ARENA_BYTES - MEMORY_STATE_BYTES);
    }
    return 0;
}

static int describe(void)
{
    static const int shape[DIGITS_INPUT_0_RANK] = DIGITS_INPUT_0_SHAPE;
    static const int scores[MOBILE_OUTPUT_0_RANK] = MOBILE_OUTPUT_0_SHAPE;
    printf("inputs and outputs: %d, %d\n", DIGITS_INPUT_COUNT, DIGITS_OUTPUT_COUNT);
    printf("image: %d x %d x %d x %d\n", shape[0], shape[1], shape[2], shape[3]);
    printf("scores: %d x %d\n", scores[0], scores[1]);
    printf("input: %.9g, %d\n", DIGITS_INPUT_0_SCALE, DIGITS_INPUT_0_ZERO_POINT);
    printf("output: %.9g, %d\n", DIGITS_OUTPUT_0_SCALE, DIGITS_OUTPUT_0_ZERO_POINT);
    printf("has constants: %d\n", DIGITS_CONSTANT_BYTES > 0);
    printf("has state: %d, %d\n", DIGITS_STATE_BYTES > 0, MEMORY_STATE_BYTES > 0);
    printf("without an arena: %d\n", digits_run(NULL));
    printf("with a crooked one: %d\n", digits_run(arena.digits + 1));
    return 0;
}

int main(int count, char **words)
{
    if (count < 2)
        return describe();
    if (strcmp(words[1], "digits") == 0)
        return run_digits();
    if (strcmp(words[1], "mobile") == 0)
        return run_mobile();
    return run_memory();
}
