/* The console: a polled LPUART, clocked from the crystal so that it needs no PLL. */
#include "board.h"
#include "chip.h"

#define RECEIVE_ERRORS (UART_STAT_OR_MASK | UART_STAT_NF_MASK | UART_STAT_FE_MASK | UART_STAT_PF_MASK)

const uint32_t board_console_baud = CONSOLE_BAUD;

/* The BAUD register for a rate, or 0 if none comes within 2%. */
static uint32_t baud_setting(uint32_t baud)
{
    uint32_t setting = 0, least_error = baud / 50 + 1;
    if (baud == 0 || baud > CRYSTAL_HZ) return 0;
    for (uint32_t ratio = 32; ratio >= 4; ratio--) {
        const uint32_t divider = (CRYSTAL_HZ + baud * ratio / 2) / (baud * ratio);
        if (divider == 0 || divider > UART_BAUD_SBR_MASK) continue;
        const uint32_t actual = CRYSTAL_HZ / (ratio * divider);
        const uint32_t error = actual > baud ? actual - baud : baud - actual;
        if (error < least_error) {
            least_error = error;
            setting = FIELD(UART_BAUD_OSR, ratio - 1) | FIELD(UART_BAUD_BOTHEDGE, ratio < 8) | divider;
        }
    }
    return setting;
}

int board_has_baud(uint32_t baud) { return baud_setting(baud) != 0; }

void uart_drain(void)
{
    while (!GET(UART_STAT, TC)) {}
}

void board_set_baud(uint32_t baud)
{
    const uint32_t setting = baud_setting(baud);
    if (!setting) return;
    uart_drain();
    UART_CTRL = 0;
    UART_BAUD = setting;
    UART_FIFO |= UART_FIFO_RXFE_MASK | UART_FIFO_TXFE_MASK;
    UART_FIFO |= UART_FIFO_RXFLUSH_MASK | UART_FIFO_TXFLUSH_MASK;
    UART_CTRL = UART_CTRL_TE_MASK | UART_CTRL_RE_MASK;
}

/* `clock` is a value for CSCDR1. */
static void reset_uart(uint32_t clock)
{
    if (CONSOLE_GATE & CONSOLE_GATE_MASK) uart_drain(); /* the ROM may still be sending its reply to a jump */
    CONSOLE_GATE &= ~CONSOLE_GATE_MASK; /* a clock is switched only while it is gated */
    CSCDR1 = clock;
    OPEN_GATE(CONSOLE);
    UART_GLOBAL = UART_GLOBAL_RST_MASK;
    UART_GLOBAL = 0;
}

void link_start(void)
{
    static const uint32_t pin_settings[][2] = {CONSOLE_PIN_SETTINGS};
    reset_uart((CSCDR1 & ~CSCDR1_UART_CLK_PODF_MASK) | CSCDR1_UART_CLK_SEL_MASK);
    OPEN_GATE(IOMUXC);
    for (uint32_t i = 0; i < sizeof pin_settings / sizeof pin_settings[0]; i++)
        WORD_AT(pin_settings[i][0]) = pin_settings[i][1];
    board_set_baud(CONSOLE_BAUD);
}

void link_stop(uint32_t rom_clock) { reset_uart(rom_clock); }

void link_note_failure(void) {} /* the host sees each reply before it sends the next request */

void board_put_byte(uint8_t byte)
{
    while (!GET(UART_STAT, TDRE)) {}
    UART_DATA = byte;
}

void board_print(const char *text)
{
    while (*text) board_put_byte((uint8_t)*text++);
}

int board_get_byte(void)
{
    if (GET(UART_WATER, RXCOUNT)) return (int)(UART_DATA & 0xFFu);
    if (UART_STAT & RECEIVE_ERRORS) UART_STAT = RECEIVE_ERRORS; /* an overrun stops reception until cleared */
    return -1;
}
