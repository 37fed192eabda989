/* Classifies a digit with a C bundle. It reads 28 x 28 grey bytes from stdin.
 *
 *     nnc compile examples/digits_int8.tflite --emit=c-bundle --name digits -o build
 *     cc -Ibuild examples/c/classify.c build/digits.o -o build/classify
 */
#include <stdio.h>

#include "digits.h"

/* Static storage starts as zeros, which the first call needs. */
static uint8_t arena[DIGITS_ARENA_BYTES] __attribute__((aligned(DIGITS_ARENA_ALIGNMENT)));

static int8_t quantize(float brightness) {
    int level = (int)(brightness / DIGITS_INPUT0_SCALE + 0.5f) + DIGITS_INPUT0_ZERO_POINT;
    return (int8_t)(level > INT8_MAX ? INT8_MAX : level);
}

int main(void) {
    unsigned char pixels[DIGITS_INPUT0_SIZE];
    int8_t image[DIGITS_INPUT0_SIZE], scores[DIGITS_OUTPUT0_SIZE];
    int best = 0;

    if (fread(pixels, 1, sizeof pixels, stdin) != sizeof pixels) {
        fprintf(stderr, "expected %d bytes on stdin\n", DIGITS_INPUT0_SIZE);
        return 1;
    }
    for (int i = 0; i < DIGITS_INPUT0_SIZE; i++) image[i] = quantize(pixels[i] / 255.0f);

    if (digits_run(arena, image, scores) != 0) return 1;

    for (int i = 1; i < DIGITS_OUTPUT0_SIZE; i++)
        if (scores[i] > scores[best]) best = i;
    printf("%d %.2f\n", best, (scores[best] - DIGITS_OUTPUT0_ZERO_POINT) * DIGITS_OUTPUT0_SCALE);
    return 0;
}
