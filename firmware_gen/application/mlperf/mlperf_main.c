/* Speaks to MLPerf Tiny's runner, in its performance and accuracy modes. Commands end in '%'. */
#include "mlperf_model.h"
#include "board.h"

#define LONGEST_COMMAND 80

static union {
    uint8_t bytes[SENT_BYTES];
    float reals[(SENT_BYTES + 3) / 4];
} sent;
static uint32_t expected, received;
static model_input0_t input[MODEL_INPUT0_SIZE] __attribute__((aligned(4))); /* a run may overwrite the model's */
static uint64_t cycles;
static int has_results;

static void print_digits(uint64_t number, int least)
{
    if (number >= 10 || least > 1) print_digits(number / 10, least - 1);
    board_put_byte((uint8_t)('0' + number % 10));
}

static void print_line(const char *before, uint64_t number, const char *after)
{
    board_print(before);
    print_digits(number, 1);
    board_print(after);
    board_print("\r\n");
}

static void print_real(float value)
{
    const float size = value < 0 ? -value : value;
    const uint64_t thousandths = (uint64_t)((size < 1e15f ? (double)size : 1e15) * 1000 + 0.5);
    if (value < 0) board_print("-");
    print_digits(thousandths / 1000, 1);
    board_print(".");
    print_digits(thousandths % 1000, 3);
}

/* The counter wraps within seconds, so this is called after every run and while waiting. */
static uint64_t count_cycles(void)
{
    cycles += (uint32_t)(board_cycles() - (uint32_t)cycles);
    return cycles;
}

static void print_timestamp(uint64_t at) { print_line("m-lap-us-", at * 1000 / (board_clock_hz / 1000), ""); }

static model_input0_t as_input(float real)
{
#ifdef MODEL_INPUT0_SCALE
    const float steps = real / MODEL_INPUT0_SCALE;
    const float rounded = (steps < 0 ? steps - 0.5f : steps + 0.5f);
    const int32_t whole = (rounded > 1e6f ? 1000000 : rounded > -1e6f ? (int32_t)rounded : -1000000) + MODEL_INPUT0_ZERO_POINT;
    return (model_input0_t)(whole < INPUT_LOWEST ? INPUT_LOWEST : whole > INPUT_HIGHEST ? INPUT_HIGHEST : whole);
#else
    return real;
#endif
}

static float output(int index)
{
    const float value = ((const model_output0_t *)model_output(0))[index];
#ifdef MODEL_OUTPUT0_SCALE
    return (value - MODEL_OUTPUT0_ZERO_POINT) * MODEL_OUTPUT0_SCALE;
#else
    return value;
#endif
}

static void prepare_input(void)
{
#if defined(SENDS_PIXELS)
    (void)as_input;
    model_set_image(sent.bytes, SENDS_PIXELS, SENDS_PIXELS, 3 * SENDS_PIXELS, MODEL_RGB888);
    memcpy(input, model_input(0), sizeof input);
#elif defined(SENDS_REALS)
    for (int i = 0; i < MODEL_INPUT0_SIZE; i++) input[i] = as_input(sent.reals[i]);
#else
    for (int i = 0; i < MODEL_INPUT0_SIZE; i++) input[i] = as_input(((int8_t)sent.bytes[i] - SENT_ZERO_POINT) * SENT_SCALE);
#endif
}

static void print_results(void)
{
    board_print("m-results-[");
#ifdef SENDS_REALS
    float sum = 0;
    for (int i = 0; i < MODEL_OUTPUT0_SIZE; i++) sum += (output(i) - sent.reals[i]) * (output(i) - sent.reals[i]);
    print_real(sum / MODEL_OUTPUT0_SIZE);
#else
    for (int i = 0; i < MODEL_OUTPUT0_SIZE; i++) {
        if (i) board_print(",");
        print_real(output(i));
    }
#endif
    board_print("]\r\n");
}

static void run(uint32_t times)
{
    for (; times; times--) {
        memcpy(model_input(0), input, sizeof input);
        model_run();
        count_cycles();
    }
}

static void infer(uint32_t times, uint32_t warm_ups)
{
    prepare_input();
    print_line("m-warmup-start-", warm_ups, "");
    run(warm_ups);
    board_print("m-warmup-done\r\n");
    print_line("m-infer-start-", times, "");
    const uint64_t start = count_cycles();
    run(times);
    const uint64_t end = cycles;
    print_timestamp(start); /* afterwards, so that the UART's time is not counted */
    print_timestamp(end);
    if (board_is_virtual()) board_print(ESTIMATE_LINE "\r\n");
    board_print("m-infer-done\r\n");
    has_results = 1;
    print_results();
}

static const char *next_word(char **rest)
{
    while (**rest == ' ' || **rest == '\r' || **rest == '\n') ++*rest;
    const char *word = *rest;
    while (**rest && **rest != ' ') ++*rest;
    if (**rest) *(*rest)++ = '\0';
    return word;
}

static int equals(const char *word, const char *other)
{
    for (; *word && *word == *other; word++) other++;
    return *word == *other;
}

/* -1 for a word that is no number. */
static int32_t number_in(const char *word, int32_t if_empty)
{
    int32_t number = *word ? 0 : if_empty;
    for (; *word; word++) {
        if (*word < '0' || *word > '9' || number > 99999999) return -1;
        number = 10 * number + (*word - '0');
    }
    return number;
}

static int hex_digit(char digit)
{
    if (digit >= '0' && digit <= '9') return digit - '0';
    return (digit | 32) >= 'a' && (digit | 32) <= 'f' ? (digit | 32) - 'a' + 10 : -1;
}

static void print_buffer(void)
{
    for (uint32_t i = 0; i < received; i++) {
        board_print(i % 8 ? "-" : "m-buffer-");
        board_put_byte((uint8_t)"0123456789abcdef"[sent.bytes[i] >> 4]);
        board_put_byte((uint8_t)"0123456789abcdef"[sent.bytes[i] & 15]);
        if (i % 8 == 7 || i + 1 == received) board_print("\r\n");
    }
}

static void take_data(const char *word, char *rest)
{
    if (equals(word, "print")) {
        print_buffer();
    } else if (equals(word, "load")) {
        received = 0;
        expected = number_in(next_word(&rest), 0) == SENT_BYTES ? SENT_BYTES : 0;
        print_line(expected ? "m-[Expecting " : "e-[This benchmark takes ", SENT_BYTES, " bytes]");
    } else if (received == expected) {
        board_print("e-[Give 'db load' first]\r\n");
    } else {
        for (; *word && received < expected; word += 2) {
            if (hex_digit(word[0]) < 0 || hex_digit(word[1]) < 0) {
                board_print("e-[Give two hex digits for each byte]\r\n");
                return;
            }
            sent.bytes[received++] = (uint8_t)(16 * hex_digit(word[0]) + hex_digit(word[1]));
        }
        if (received == expected) board_print("m-load-done\r\n");
    }
}

static void obey(char *rest)
{
    const char *command = next_word(&rest);
    if (equals(command, "name")) {
        board_print("m-name-dut-[edgesmith]\r\n");
    } else if (equals(command, "profile")) {
        board_print("m-profile-[ULPMark for tinyML Firmware V0.0.1]\r\nm-model-[" BENCHMARK "]\r\n");
    } else if (equals(command, "timestamp")) {
        print_timestamp(count_cycles());
    } else if (equals(command, "db")) {
        const char *word = next_word(&rest);
        take_data(word, rest);
    } else if (equals(command, "infer")) {
        const int32_t times = number_in(next_word(&rest), 1), warm_ups = number_in(next_word(&rest), 10);
        if (times < 1 || warm_ups < 0) board_print("e-[Give the runs, at least 1, and the warm-up runs]\r\n");
        else if (received < SENT_BYTES) board_print("e-[No whole input has been loaded]\r\n");
        else infer((uint32_t)times, (uint32_t)warm_ups);
    } else if (equals(command, "results")) {
        if (has_results) print_results();
        else board_print("e-[Nothing has been inferred]\r\n");
    } else if (equals(command, "help")) {
        board_print("name, profile, timestamp, db load N, db HEX, db print, infer N W, results\r\n");
    } else {
        board_print("e-[Unknown command: ");
        board_print(command);
        board_print("]\r\n");
    }
    board_print("m-ready\r\n");
}

int main(void)
{
    model_init();
    board_print("\r\nMLPerf Tiny" BANNER "\r\nm-timestamp-mode-performance\r\n");
    print_timestamp(count_cycles());
    board_print("m-init-done\r\nm-ready\r\n");
    char command[LONGEST_COMMAND + 1];
    for (int length = 0;;) {
        const int byte = board_get_byte();
        count_cycles();
        if (byte == '%') {
            command[length] = '\0';
            obey(command);
            length = 0;
        } else if (byte > 0 && length < LONGEST_COMMAND) {
            command[length++] = (char)byte;
        }
    }
}
