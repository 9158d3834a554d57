/* Runs the model on the embedded sample again and again, and between runs listens for a host. */
#include "app_model.h"
#include "board.h"

#include "app_report.h"
#include "app_run.h"
#include "app_serve.h"

int main(void)
{
    print_banner();
    for (;;) {
        model_init();
        load_sample();
        print_result(run_sample());
        serve_host();
    }
}
