/* The firmware's application on the desktop, as a coroutine whose clock the test advances. */
#include <stdint.h>
#include <ucontext.h>

#define main application_main
#include "app_main.c"

const uint32_t board_clock_hz = 1000000, board_console_baud = 115200;
uint32_t clock_us, line_baud, sent_count;
uint8_t sent[1 << 16];

static ucontext_t test, firmware;
static char stack[1 << 18];
static const uint8_t *incoming;
static uint32_t incoming_count;

uint32_t board_cycles(void) { return clock_us++; }
int board_is_virtual(void) { return 0; }
int board_has_baud(uint32_t baud) { return baud <= 1000000; }
void board_enter_downloader(void) { for (;;) board_get_byte(); }
void board_set_baud(uint32_t baud) { line_baud = baud; }
void board_put_byte(uint8_t byte) { sent[sent_count++] = byte; }

void board_print(const char *text)
{
    while (*text) board_put_byte((uint8_t)*text++);
}

int board_get_byte(void)
{
    static int is_drained;
    if (!incoming_count && is_drained) swapcontext(&firmware, &test);
    is_drained = !incoming_count;
    return incoming_count ? (incoming_count--, *incoming++) : -1;
}

void power_on(void)
{
    incoming_count = 0;
    line_baud = board_console_baud;
    getcontext(&firmware);
    firmware.uc_stack.ss_sp = stack;
    firmware.uc_stack.ss_size = sizeof stack;
    makecontext(&firmware, (void (*)(void))application_main, 0);
}

/* Runs the firmware until it has taken these bytes and waits for more. */
void step(const uint8_t *bytes, uint32_t count)
{
    incoming = bytes;
    incoming_count = count;
    swapcontext(&test, &firmware);
}
