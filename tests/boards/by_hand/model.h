/* A "model" whose input and output are the same 1,000 bytes. */
#define MODEL_ARENA_BYTES 1008
#define MODEL_CONSTANT_BYTES 0
#define MODEL_INPUT_COUNT 1
#define MODEL_OUTPUT_COUNT 1
#define MODEL_INPUT_0_BYTES 1000
#define MODEL_OUTPUT_0_BYTES 1000
void *model_input_0(void *arena);
const void *model_output_0(const void *arena);
int model_run(void *arena);
