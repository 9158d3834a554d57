/* One inference, timed by the cycle counter as a whole or layer by layer, and the task's steps around it. */

static model_result_t result;
static uint32_t feed_cycles, decode_cycles; /* since the last run; of the last decoding */

static uint32_t layer_cycles[APP_LAYER_COUNT];
static uint32_t counts_layers, last_mark;

#ifdef MODEL_PROFILE
#define HAS_LAYER_CYCLES 1

/* Layers take turns, a band of rows at a time, so their cycles add up. */
void model_profile_layer(int index)
{
    if (!counts_layers) return;
    const uint32_t now = board_cycles();
    layer_cycles[index] += now - last_mark;
    last_mark = now;
}
#else
#define HAS_LAYER_CYCLES 0
#endif

static uint32_t timed_run(uint32_t by_layer)
{
    counts_layers = HAS_LAYER_CYCLES && by_layer;
#ifdef APP_KEEPS_INPUT
    model_keep_input();
#endif
    if (counts_layers) memset(layer_cycles, 0, sizeof layer_cycles);
    const uint32_t start = last_mark = board_cycles();
    model_run();
    return (counts_layers ? last_mark : board_cycles()) - start;
}

/* The counter wraps after 7.16 s at 600 MHz, so a long run is timed as the sum of its layers. */
static double run_sample(void)
{
    if (!(HAS_LAYER_CYCLES && APP_MAY_OUTLAST_COUNTER)) return timed_run(0);
    double cycles = 0;
    timed_run(1);
    for (int index = 0; index < APP_LAYER_COUNT; index++) cycles += layer_cycles[index];
    return cycles;
}

static int decode(void)
{
    memset(&result, 0, sizeof result);
    const uint32_t start = board_cycles();
    const int has_news = model_decode(&result);
    decode_cycles = board_cycles() - start;
    return has_news;
}

#ifdef APP_SAMPLE_BYTES
static uint32_t feed(const void *first, uint32_t count, int *is_ready)
{
    const uint32_t start = board_cycles();
    const int taken = model_feed((const model_sample_t *)first, (int)count, is_ready);
    feed_cycles += board_cycles() - start;
    return (uint32_t)taken;
}
#endif

static void reset_all(void)
{
    model_init();
    model_reset_result();
    feed_cycles = 0;
#ifdef APP_SAMPLE_BYTES
    model_reset_stream();
#endif
}
