/* Times kernels and memory loops, and reports in one frame. It runs from RAM, and only reads flash. */
#include "board.h"
#include "chip.h"
#include "model.h"
#include "selftest.h"

#define FRAME_MAX_PAYLOAD 16
#define FRAME_PUT(byte) board_put_byte(byte)
#include "frame.h"

#define PATTERN_WORDS (16 * 1024) /* twice the cache */

static uint32_t report[MOST_WORDS], reported, last_mark, layer_cycles[LAYERS];
static uint32_t tcm_word;

void model_profile_layer(int index)
{
    const uint32_t now = board_cycles();
    layer_cycles[index] += now - last_mark;
    last_mark = now;
}

static void run_kernels(void)
{
    static const uint32_t output_bytes[] = {OUTPUT_BYTES};
    model_init();
    for (int run = 0; run < 2; run++) { /* the first warms the caches */
        int8_t *input = model_input(0);
        for (uint32_t i = 0; i < INPUT_BYTES; i++) input[i] = (int8_t)(i * i * 2654435761u >> 24);
        memset(layer_cycles, 0, sizeof layer_cycles);
        last_mark = board_cycles();
        model_run();
    }
    for (int layer = 0; layer < LAYERS; layer++) report[reported++] = layer_cycles[layer];
    for (int index = 0; index < MODEL_OUTPUT_COUNT; index++)
        report[reported++] = frame_crc32(0, model_output(index), output_bytes[index]);
}

/* As the ROM would for an image in flash, with the board's own configuration block. */
static uint32_t start_flash(void)
{
    static uint32_t config[] = {FLASH_CONFIG};
    typedef uint32_t (*init)(uint32_t instance, void *config);
    const uint32_t mpu = MPU_CTRL;
    stop_caches();
    MPU_CTRL = 0; /* it closes the ROM */
    BARRIER();
    const uint32_t status = ((init)WORD_AT(WORD_AT(WORD_AT(ROM_API_POINTER) + 16) + 4))(FLEXSPI_INSTANCE, config);
    static const uint32_t regions[][2] = {EXTERNAL_REGIONS};
    for (uint32_t i = 0; i < sizeof regions / sizeof regions[0] && !status; i++) {
        MPU_RBAR = regions[i][0] | MPU_RBAR_VALID_MASK | (15 - i);
        MPU_RASR = regions[i][1];
    }
    MPU_CTRL = mpu;
    BARRIER();
    CCR |= CCR_IC_MASK | CCR_DC_MASK; /* stop_caches() left both empty */
    BARRIER();
    return status;
}

__attribute__((noinline)) static uint32_t time_reads(uint32_t address, int32_t step)
{
    const uint32_t start = board_cycles();
#pragma nounroll
    for (int line = 0; line < LINES; line++, address += (uint32_t)step) (void)WORD_AT(address);
    BARRIER();
    return board_cycles() - start;
}

static uint32_t wrong_words(uint32_t address)
{
    uint32_t wrong = 0;
    for (uint32_t i = 0; i < PATTERN_WORDS; i++) WORD_AT(address + 4 * i) = i * 2654435761u;
    for (uint32_t i = 0; i < PATTERN_WORDS; i++) wrong += WORD_AT(address + 4 * i) != i * 2654435761u;
    return wrong;
}

/* Every line is read for the first time, and the cache has nothing to write back. */
static void run_memories(void)
{
    static const struct { uint32_t start, scatter, is_writable; } memories[] = {MEMORIES};
    const uint32_t count = sizeof memories / sizeof memories[0];
    time_reads((uint32_t)&tcm_word, 0);
    report[reported++] = time_reads((uint32_t)&tcm_word, 0);
    for (uint32_t i = 0; i < count; i++) {
        const uint32_t start = memories[i].start, scatter = memories[i].scatter;
        report[reported++] = time_reads(start, 32);
        report[reported++] = time_reads(start + LINES * (32 + scatter), -(int32_t)scatter);
    }
    for (uint32_t i = 0; i < count; i++)
        report[reported++] = memories[i].is_writable ? wrong_words(memories[i].start) : 0;
}

int main(void)
{
    static frame_receiver receiver;
    report[reported++] = board_is_virtual() != 0;
    run_kernels();
    report[reported] = start_flash();
    if (!report[reported++]) run_memories();
    for (;;) {
        const int byte = board_get_byte();
        if (byte < 0 || frame_feed(&receiver, (uint8_t)byte) != FRAME_READY) continue;
        frame_reply(&receiver, report, receiver.as.frame.kind == REPORT ? 4 * reported : 0);
        if (receiver.as.frame.kind == LEAVE) board_enter_downloader();
        if (receiver.as.frame.kind == RESTART) {
            uart_drain();
            AIRCR = FIELD(AIRCR_VECTKEY, 0x05FA) | AIRCR_SYSRESETREQ_MASK;
        }
    }
}
