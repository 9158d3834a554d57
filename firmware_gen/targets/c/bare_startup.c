/* Start-up for a chip of which the virtual board has only the core, the memories and a console.
 * It is for estimates, and would not run on silicon. */
#include "board.h"
#include "board_config.h"
#include "start_up.h"

#define WORD_AT(address) (*(volatile uint32_t *)(address))

const uint32_t board_clock_hz = CORE_HZ;
const uint32_t board_console_baud = CONSOLE_BAUD;

/* With no handlers, the virtual board reports a fault itself. */
__attribute__((section(".vectors"), used)) const void *const vector_table[16] = {stack_top, Reset_Handler};

/* Apart from Reset_Handler(), so that no use of the FPU can move ahead of enabling it. */
__attribute__((noinline)) static void run(void)
{
    fill_ram();
    for (uint32_t i = 0; i < 4; i++) {
        static const uint32_t settings[][2] = {CACHES_AND_COUNTER};
        WORD_AT(settings[i][0]) = settings[i][1];
    }
    main();
}

void Reset_Handler(void)
{
    WORD_AT(CPACR_ADDRESS) = CPACR_FULL_ACCESS;
    __asm__ volatile("dsb\n isb" ::: "memory");
    run();
    board_enter_downloader();
}

void board_put_byte(uint8_t byte) { WORD_AT(VIRTUAL_CONSOLE) = byte; }

void board_print(const char *text)
{
    while (*text) board_put_byte((uint8_t)*text++);
}

int board_get_byte(void) { return (int)WORD_AT(VIRTUAL_CONSOLE); }
int board_has_baud(uint32_t baud) { return baud == CONSOLE_BAUD; }
void board_set_baud(uint32_t baud) { (void)baud; }
int board_is_virtual(void) { return 1; }

void board_enter_downloader(void)
{
    for (;;) __asm__ volatile("wfi");
}
