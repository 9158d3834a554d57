/* Results in the words of NXP's eIQ examples, so that scripts that read their logs read ours. */

#define RULE "----------------------------------------\r\n"

float expf(float);

static void print_number(uint32_t number)
{
    if (number >= 10) print_number(number / 10);
    board_put_byte((uint8_t)('0' + number % 10));
}

static void print_banner(void)
{
    board_print("\r\n" APP_MODEL_NAME BANNER "\r\n"
                "Detection threshold: 0%\r\n"
                "Model: " APP_MODEL_NAME "\r\n");
}

static float score(uint32_t index)
{
    const model_output0_t *values = (const model_output0_t *)model_output(0);
    return ((float)values[index] - APP_SCORE_ZERO) / APP_SCORE_STEPS;
}

static uint32_t best_class(float *probability)
{
#if defined(APP_OUTPUT_IS_CLASS_NUMBER)
    *probability = 1.0f;
    return (uint32_t)score(0);
#elif defined(APP_OUTPUT_IS_SECOND_OF_TWO)
    *probability = score(0) > 0.5f ? score(0) : 1.0f - score(0);
    return score(0) > 0.5f;
#else
    uint32_t best = 0;
    int are_logits = 0;
    for (uint32_t i = 0; i < APP_SCORE_COUNT; i++) {
        if (score(i) > score(best)) best = i;
        if (score(i) < -0.01f || score(i) > 1.01f) are_logits = 1;
    }
    float sum = 0.0f;
    for (uint32_t i = 0; are_logits && i < APP_SCORE_COUNT; i++) sum += expf(score(i) - score(best));
    *probability = are_logits ? 1.0f / sum : score(best);
    return best;
#endif
}

static void print_result(double cycles)
{
    float probability;
    const uint32_t best = best_class(&probability);
    board_print("\r\nStatic data processing:\r\n");
    if (board_is_virtual()) board_print(ESTIMATE_LINE "\r\n");
    board_print(RULE "     Inference time: ");
    print_number((uint32_t)(cycles * 1e6 / board_clock_hz + 0.5));
    board_print(" us\r\n     Detected: ");
    board_print(labels[best]);
    board_print(" (");
    print_number(probability >= 1.0f ? 100 : probability > 0.0f ? (uint32_t)(probability * 100) : 0);
    board_print("%)\r\n" RULE);
}
