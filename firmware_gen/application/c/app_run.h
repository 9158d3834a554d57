/* One inference, timed by the cycle counter as a whole or layer by layer. */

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

static void load_sample(void)
{
    for (int index = 0; index != MODEL_INPUT_COUNT; index++) {
        for (uint32_t done = 0; done < input_bytes[index]; done += samples[index].size) {
            const uint32_t left = input_bytes[index] - done;
            const uint32_t size = left < samples[index].size ? left : samples[index].size;
            memcpy((uint8_t *)model_input(index) + done, samples[index].data, size);
        }
    }
}
