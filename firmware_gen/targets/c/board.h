/* What an application needs of the board. Start-up has set clocks, caches and the UART before main(). */
#ifndef BOARD_H
#define BOARD_H

#include <stddef.h>
#include <stdint.h>

extern const uint32_t board_clock_hz;     /* of the core */
extern const uint32_t board_console_baud; /* the rate at which the UART starts */

void board_put_byte(uint8_t byte);
void board_print(const char *text);

/* The next byte received, or -1 at once if there is none. The UART holds four bytes:
   more than that, sent while nobody polls, are lost. */
int board_get_byte(void);

/* Whether the UART can come within 2% of a rate. */
int board_has_baud(uint32_t baud);

/* Finish sending, then change the rate. */
void board_set_baud(uint32_t baud);

/* Core cycles since start-up. It wraps, after 7.16 s at 600 MHz. */
static inline uint32_t board_cycles(void) { return *(volatile uint32_t *)0xE0001004u; }

/* Not 0 on the virtual board, whose cycle counts are estimates. */
int board_is_virtual(void);

/* Finish sending, then hand the chip to the boot ROM's serial downloader. */
__attribute__((noreturn)) void board_enter_downloader(void);

void *memcpy(void *to, const void *from, size_t count);
void *memset(void *to, int value, size_t count);

int main(void);

#endif
