/* The host's requests. The UART holds four bytes and nobody reads it while the model runs, so the
 * host repeats a request until it is answered, and the board then listens until it is released. */

#define FRAME_MAX_PAYLOAD (CHUNK_BYTES + 8)
#define FRAME_PUT board_put_byte
#include "frame.h"

#define PAUSE_MS 100 /* between runs of the sample */
#define WAKE_MS 500  /* after the start of a frame, for the host's next attempt */
#define NOT_RESET 0xFFFFFFFFu

static frame_receiver receiver;
static uint32_t is_hosted, is_fast;
static uint32_t runs = NOT_RESET; /* for the host, since its RESET */
static struct { uint32_t status, cycles, output_crc, result_crc, feed_cycles, decode_cycles; } last_run;
static uint32_t last_input_crc;
#ifdef APP_SAMPLE_BYTES
static uint32_t stream_buffer[APP_STREAM_BUFFER_BYTES / 4];
static uint32_t fed; /* samples, since the host's RESET */
static struct { uint32_t status, taken, is_ready; } last_feed;
#endif

static void reply_status(uint32_t status) { frame_reply(&receiver, &status, sizeof status); }

static int is_within(uint32_t offset, uint32_t size, uint32_t limit)
{
    return offset <= limit && size <= limit - offset;
}

static uint32_t crc_of(void *(*tensor)(int), const uint32_t *sizes, int count)
{
    uint32_t crc = 0;
    for (int index = 0; index < count; index++) crc = frame_crc32(crc, tensor(index), sizes[index]);
    return crc;
}

static void serve_hello(void)
{
    const uint32_t size = sizeof description - 1;
    const uint32_t reply[] = {STATUS_OK, PROTOCOL_VERSION, board_is_virtual() != 0, board_clock_hz,
                              size, frame_crc32(0, description, size), HAS_LAYER_CYCLES};
    frame_reply(&receiver, reply, sizeof reply);
}

static void serve_read(uint32_t region, uint32_t index, uint32_t offset, uint32_t size)
{
    const void *data = 0;
    uint32_t limit = 0;
    if (region == REGION_DESCRIPTION) {
        data = description;
        limit = sizeof description - 1;
    } else if (region == REGION_LAYER_CYCLES) {
        data = layer_cycles;
        limit = sizeof layer_cycles;
    } else if (region == REGION_OUTPUT && index < MODEL_OUTPUT_COUNT) {
        data = model_output((int)index);
        limit = output_bytes[index];
    } else if (region == REGION_INPUT && model_input((int)index)) {
        data = model_input((int)index);
        limit = input_bytes[index];
    } else if (region == REGION_RESULT) {
        data = &result;
        limit = sizeof result;
    }
    if (!data || size > CHUNK_BYTES || !is_within(offset, size, limit)) {
        reply_status(STATUS_REFUSED);
        return;
    }
    const uint32_t status = STATUS_OK;
    uint32_t crc = frame_begin(COMMAND_READ | FRAME_REPLY, receiver.as.frame.sequence);
    crc = frame_write(crc, &status, sizeof status);
    frame_end(frame_write(crc, (const uint8_t *)data + offset, size));
}

static void serve_write(uint32_t index, uint32_t offset, const void *data, uint32_t size)
{
    uint8_t *input = (uint8_t *)model_input((int)index);
    uint32_t limit = input ? input_bytes[index] : 0;
#ifdef APP_SAMPLE_BYTES
    if (index == STREAM_INDEX) {
        input = (uint8_t *)stream_buffer;
        limit = sizeof stream_buffer;
    }
#endif
    const int fits = input && is_within(offset, size, limit);
    if (fits) memcpy(input + offset, data, size);
    reply_status(fits ? STATUS_OK : STATUS_REFUSED);
}

#ifdef APP_SAMPLE_BYTES
static void serve_feed(uint32_t position, uint32_t first, uint32_t count, uint32_t crc)
{
    const uint8_t *from = (const uint8_t *)stream_buffer + first * APP_SAMPLE_BYTES;
    if (!count || !is_within(first, count, sizeof stream_buffer / APP_SAMPLE_BYTES)) {
        reply_status(STATUS_REFUSED);
    } else if (runs != NOT_RESET && fed && position + last_feed.taken == fed && last_feed.taken) {
        frame_reply(&receiver, &last_feed, sizeof last_feed); /* the first reply was lost */
    } else if (runs == NOT_RESET || position != fed) {
        reply_status(STATUS_OUT_OF_STEP);
    } else if (crc != frame_crc32(0, from, count * APP_SAMPLE_BYTES)) {
        reply_status(STATUS_WRONG_INPUT);
    } else {
        int is_ready;
        last_feed.taken = feed(from, count, &is_ready);
        last_feed.is_ready = (uint32_t)is_ready;
        fed += last_feed.taken;
        while (board_get_byte() >= 0) {}
        frame_reply(&receiver, &last_feed, sizeof last_feed);
    }
}
#endif

static void serve_run(uint32_t step, uint32_t input_crc, uint32_t by_layer)
{
    if (runs != NOT_RESET && runs > 0 && step == runs - 1 && input_crc == last_input_crc) {
        frame_reply(&receiver, &last_run, sizeof last_run); /* the first reply was lost */
    } else if (runs == NOT_RESET || step != runs) {
        reply_status(STATUS_OUT_OF_STEP);
    } else if (input_crc != crc_of(model_input, input_bytes, MODEL_INPUT_COUNT)) {
        reply_status(STATUS_WRONG_INPUT);
    } else {
        last_run.cycles = timed_run(by_layer);
        last_run.output_crc = crc_of(model_output, output_bytes, MODEL_OUTPUT_COUNT);
        decode();
        last_run.result_crc = frame_crc32(0, &result, sizeof result);
        last_run.feed_cycles = feed_cycles;
        last_run.decode_cycles = decode_cycles;
        feed_cycles = 0;
        last_input_crc = input_crc;
        runs++;
        while (board_get_byte() >= 0) {} /* the stump of a request repeated meanwhile */
        frame_reply(&receiver, &last_run, sizeof last_run);
    }
}

static void use_baud(uint32_t baud)
{
    if (is_fast || baud != board_console_baud) board_set_baud(baud);
    is_fast = baud != board_console_baud;
}

static void serve_request(void)
{
    const uint32_t *argument = receiver.as.frame.payload;
    const uint32_t kind = receiver.as.frame.kind, length = receiver.length;
    if (kind & FRAME_REPLY) return; /* a line that echoes */
    is_hosted = kind != COMMAND_RELEASE;
    if (kind == COMMAND_HELLO) {
        serve_hello();
    } else if (kind == COMMAND_READ && length == 16) {
        serve_read(argument[0], argument[1], argument[2], argument[3]);
    } else if (kind == COMMAND_WRITE && length >= 8) {
        serve_write(argument[0], argument[1], argument + 2, length - 8);
    } else if (kind == COMMAND_RESET) {
        reset_all();
        runs = 0;
        reply_status(STATUS_OK);
#ifdef APP_SAMPLE_BYTES
        fed = 0;
    } else if (kind == COMMAND_FEED && length == 16) {
        serve_feed(argument[0], argument[1], argument[2], argument[3]);
#endif
    } else if (kind == COMMAND_RUN && length == 12) {
        serve_run(argument[0], argument[1], argument[2]);
    } else if (kind == COMMAND_SET_BAUD && length == 4 && board_has_baud(argument[0])) {
        reply_status(STATUS_OK);
        use_baud(argument[0]);
    } else if (kind == COMMAND_RELEASE) {
        reply_status(STATUS_OK);
        use_baud(board_console_baud);
    } else if (kind == COMMAND_DOWNLOADER) {
        reply_status(STATUS_OK);
        board_enter_downloader();
    } else {
        reply_status(STATUS_REFUSED);
    }
}

/* Returns when no host wants the board, and says whether one did. */
static int serve_host(void)
{
    int has_served = 0;
    const uint32_t cycles_per_ms = board_clock_hz / 1000;
    uint32_t patience_ms = PAUSE_MS, idle_ms = 0, tick = board_cycles();
    for (;;) {
        const int byte = board_get_byte();
        if (byte >= 0) {
            const frame_status status = frame_feed(&receiver, (uint8_t)byte);
            if (byte == FRAME_START) patience_ms = WAKE_MS;
            if (status == FRAME_READY) {
                serve_request();
                has_served = 1;
                idle_ms = 0;
                tick = board_cycles();
            } else if (status == FRAME_DAMAGED && is_hosted) {
                board_put_byte(FRAME_START); /* an empty frame asks for the request again */
                board_put_byte(FRAME_END);
            }
            continue;
        }
        const uint32_t passed_ms = (board_cycles() - tick) / cycles_per_ms;
        tick += passed_ms * cycles_per_ms;
        idle_ms += passed_ms;
        if (is_fast && idle_ms >= FAST_BAUD_IDLE_MS) use_baud(board_console_baud);
        const int holds_state = APP_IS_STATEFUL && is_hosted && runs != NOT_RESET && runs > 0;
        if (!holds_state && idle_ms >= (is_hosted ? HOST_IDLE_MS : patience_ms)) break;
    }
    is_hosted = 0;
    runs = NOT_RESET;
    return has_served;
}
