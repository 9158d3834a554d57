/* Runs a compiled model on the desktop. From stdin: a count, then that many samples. To stdout: their
 * outputs. A whole batch is taken in and run before any answer, so the caller can work meanwhile. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "model.h"

static const size_t input_bytes[] = {INPUT_BYTES, 0}, output_bytes[] = {OUTPUT_BYTES, 0};

static size_t sum(const size_t *sizes) { return *sizes ? *sizes + sum(sizes + 1) : 0; }

int main(void)
{
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    model_init();
    for (uint32_t count; fread(&count, sizeof count, 1, stdin) == 1;) {
        uint8_t *inputs = malloc(count * sum(input_bytes)), *outputs = malloc(count * sum(output_bytes));
        if (!inputs || !outputs || fread(inputs, sum(input_bytes), count, stdin) != count) return 1;
        uint8_t *from = inputs, *to = outputs;
        for (uint32_t sample = 0; sample < count; sample++) {
            for (int i = 0; input_bytes[i]; from += input_bytes[i++]) memcpy(model_input(i), from, input_bytes[i]);
            model_run();
            for (int i = 0; output_bytes[i]; to += output_bytes[i++]) memcpy(to, model_output(i), output_bytes[i]);
        }
        fwrite(outputs, sum(output_bytes), count, stdout);
        fflush(stdout);
        free(inputs);
        free(outputs);
    }
    return 0;
}
