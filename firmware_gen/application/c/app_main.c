/* Runs the model on the embedded sample again and again, and between results listens for a host. */
#include "app_model.h"
#include "board.h"

#include "app_run.h"
#include "app_report.h"
#include "app_sample.h"
#include "app_serve.h"

int main(void)
{
    print_banner();
    for (;;) {
        int has_reported = 0;
        double cycles = 0;
        reset_all();
        start_sample();
        while (load_next_input()) {
            cycles = run_sample();
            if (!decode()) continue;
            has_reported = 1;
            print_report(cycles);
            if (serve_host()) break; /* the host has used the model, so the sample starts over */
        }
        if (has_reported) continue;
        print_report(cycles);
        serve_host();
    }
}
