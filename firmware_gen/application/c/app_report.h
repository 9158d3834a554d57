/* Results in the words of NXP's eIQ examples, so that scripts that read their logs read ours. */

#define RULE "----------------------------------------\r\n"

static void print_number(uint32_t number)
{
    if (number >= 10) print_number(number / 10);
    board_put_byte((uint8_t)('0' + number % 10));
}

static void print_banner(void)
{
    board_print("\r\n" APP_MODEL_NAME BANNER "\r\n" APP_BANNER_LINE "\r\n"
                "Model: " APP_MODEL_NAME "\r\n");
}

static void print_report(double cycles)
{
    board_print("\r\nStatic data processing:\r\n");
    if (board_is_virtual()) board_print(ESTIMATE_LINE "\r\n");
    board_print(RULE "     Inference time: ");
    print_number((uint32_t)(cycles * 1e6 / board_clock_hz + 0.5));
    board_print(" us\r\n     ");
    model_print_result(&result, board_print);
    board_print("\r\n" RULE);
}
