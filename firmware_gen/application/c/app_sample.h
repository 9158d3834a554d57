/* The embedded sample: one input, or a stream that gives many. */

static uint32_t sample_position; /* in runs, or in a stream's samples */

static void start_sample(void)
{
    sample_position = 0;
#ifdef APP_FRAME_WIDTH
    model_set_frame_size(APP_FRAME_WIDTH, APP_FRAME_HEIGHT);
#endif
}

#ifdef APP_STREAM_LENGTH
/* A stream that is shorter than APP_STREAM_LENGTH is repeated. */
static int load_next_input(void)
{
    const uint32_t stored = samples[0].size / APP_SAMPLE_BYTES;
    int is_ready = 0;
    while (!is_ready && sample_position < APP_STREAM_LENGTH) {
        const uint32_t first = sample_position % stored;
        const void *from = samples[0].data + first * APP_SAMPLE_BYTES;
        sample_position += (uint32_t)model_feed(from, (int)(stored - first), &is_ready);
    }
    return is_ready;
}
#else
static int load_next_input(void)
{
    if (sample_position++) return 0;
    for (int index = 0; index != MODEL_INPUT_COUNT; index++) {
        for (uint32_t done = 0; done < input_bytes[index]; done += samples[index].size) {
            const uint32_t left = input_bytes[index] - done;
            const uint32_t size = left < samples[index].size ? left : samples[index].size;
            memcpy((uint8_t *)model_input(index) + done, samples[index].data, size);
        }
    }
    return 1;
}
#endif
