/* Runs the model on the embedded sample again and again, and between results listens for a host. */
#include "app_model.h"
#include "board.h"

#include "app_sample.h"

#define PAUSE_MS 100 /* between results */

static uint32_t count_cycles(void) { return board_cycles(); }

/* Whether a host has used the model. */
static int report_and_listen(void)
{
    board_print("\r\nStatic data processing:\r\n");
    model_server_report();
    return model_server_listen(PAUSE_MS);
}

int main(void)
{
    const model_server_port port = {board_get_byte, board_put_byte, count_cycles, board_clock_hz,
                                    board_console_baud, board_has_baud, board_set_baud, board_enter_downloader};
    board_print("\r\n" APP_MODEL_NAME BANNER "\r\n" APP_BANNER_LINE "\r\n"
                "Model: " APP_MODEL_NAME "\r\n");
    model_server_start(&port);
    while (!runs_sample) model_server_listen(PAUSE_MS);
    for (;;) {
        int has_reported = 0;
        start_sample();
        while (load_next_input()) {
            if (!model_server_infer()) continue;
            has_reported = 1;
            if (report_and_listen()) break; /* so the sample starts over */
        }
        if (!has_reported) report_and_listen();
        model_server_reset();
    }
}
