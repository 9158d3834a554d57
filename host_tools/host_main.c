/* Runs a compiled model and its task on the desktop. From stdin: whether a stream follows, a count, then
 * that many inputs or samples. To stdout: the number of runs, then each run's outputs and result, for a
 * stream after its input. All is taken in and run before any answer, so the caller can work meanwhile. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#endif

#include "model.h"

static const size_t input_bytes[] = {INPUT_BYTES, 0}, output_bytes[] = {OUTPUT_BYTES, 0};
static uint8_t *answer;
static size_t answer_bytes, answer_room;

static size_t sum(const size_t *sizes) { return *sizes ? *sizes + sum(sizes + 1) : 0; }

static void put(const void *data, size_t size)
{
    if (answer_bytes + size > answer_room) answer = realloc(answer, answer_room = 2 * (answer_bytes + size));
    if (!answer) exit(1);
    memcpy(answer + answer_bytes, data, size);
    answer_bytes += size;
}

static void *take(size_t size)
{
    void *data = malloc(size + 1);
    if (!data || fread(data, 1, size, stdin) != size) exit(1);
    return data;
}

static void run(void)
{
    static model_result_t result;
#ifdef KEEPS_INPUT
    model_keep_input();
#endif
    model_run();
    memset(&result, 0, sizeof result);
    model_decode(&result);
    for (int i = 0; output_bytes[i]; i++) put(model_output(i), output_bytes[i]);
    put(&result, sizeof result);
}

static uint32_t run_inputs(uint32_t count)
{
    uint8_t *inputs = take(count * sum(input_bytes)), *from = inputs;
    for (uint32_t sample = 0; sample < count; sample++) {
        for (int i = 0; input_bytes[i]; from += input_bytes[i++]) memcpy(model_input(i), from, input_bytes[i]);
        run();
    }
    free(inputs);
    return count;
}

static uint32_t run_stream(uint32_t count)
{
    uint32_t runs = 0;
#ifdef MODEL_STREAM_CHANNELS
    model_sample_t *samples = take(sizeof *samples * MODEL_STREAM_CHANNELS * count);
    model_init();
    model_reset_stream();
    model_reset_result();
    for (size_t done = 0; done < count;) {
        int is_ready;
        done += model_feed(samples + done * MODEL_STREAM_CHANNELS, (int)(count - done), &is_ready);
        if (!is_ready) continue;
        put(model_input(0), input_bytes[0]);
        run();
        runs++;
    }
    free(samples);
#endif
    return runs;
}

int main(void)
{
#ifdef _WIN32
    _setmode(_fileno(stdin), _O_BINARY);
    _setmode(_fileno(stdout), _O_BINARY);
#endif
    model_init();
    for (uint32_t request[2]; fread(request, sizeof request, 1, stdin) == 1; answer_bytes = 0) {
        const uint32_t runs = request[0] ? run_stream(request[1]) : run_inputs(request[1]);
        fwrite(&runs, sizeof runs, 1, stdout);
        fwrite(answer, 1, answer_bytes, stdout);
        fflush(stdout);
    }
    return 0;
}
