/* Shared by the start-up code and the flasher. */
#ifndef CHIP_H
#define CHIP_H

#include <stdint.h>

#include "board_config.h"
#include "registers.h"

#define WORD_AT(address) (*(volatile uint32_t *)(address))
#define FIELD(field, value) (((uint32_t)(value) << field##_SHIFT) & field##_MASK)
#define GET(reg, field) ((reg & reg##_##field##_MASK) >> reg##_##field##_SHIFT)
#define SET(reg, field, value) \
    (reg = (reg & ~reg##_##field##_MASK) | (((uint32_t)(value) << reg##_##field##_SHIFT) & reg##_##field##_MASK))
#define BARRIER() __asm__ volatile("dsb\n isb" ::: "memory")

#define OPEN_GATE(name) (name##_GATE |= name##_GATE_MASK)
#define CACHE_SETS 256
#define CACHE_WAYS 4

#ifndef DOWNLOADER_ARGUMENT
#define DOWNLOADER_ARGUMENT ROM_RUN_DOWNLOADER
#endif

/* The link to the host: uart.c, or for the flasher over USB mailbox.c. */
void link_start(void);
void link_stop(uint32_t rom_clock);
void link_note_failure(void);
void uart_drain(void);

static inline void stop_watchdogs(void)
{
    SET(WDOG1_WMCR, PDE, 0);
    SET(WDOG2_WMCR, PDE, 0);
    if (GET(RTWDOG_CS, CMD32EN)) {
        RTWDOG_CNT = RTWDOG_UNLOCK_KEY;
    } else {
        RTWDOG_CNT = RTWDOG_UNLOCK_KEY & 0xFFFFu;
        RTWDOG_CNT = RTWDOG_UNLOCK_KEY >> 16;
    }
    RTWDOG_TOVAL = 0xFFFFu;
    RTWDOG_CS = (RTWDOG_CS & ~RTWDOG_CS_EN_MASK) | RTWDOG_CS_UPDATE_MASK;
    SYST_CSR = 0; /* the ROM may leave SysTick running */
}

/* Dirty lines are written back. A data cache that is off is left alone, for its tags may hold anything. */
static inline void stop_caches(void)
{
    const uint32_t was_on = GET(CCR, DC);
    BARRIER();
    CCR &= ~(CCR_IC_MASK | CCR_DC_MASK);
    BARRIER();
    for (uint32_t line = 0; was_on && line < CACHE_WAYS * CACHE_SETS; line++)
        DCCISW = line / CACHE_SETS << 30 | line % CACHE_SETS << 5;
    ICIALLU = 0;
    BARRIER();
}

/* The ROM gets the chip as it left it: no caches or MPU, the fuses' FlexRAM, a stack in its own part of
   OCRAM, and the UART's clock as it was in CSCDR1, since the ROM's baud rate rests on that. */
__attribute__((noreturn)) static inline void enter_downloader(uint32_t rom_clock)
{
    static const uint32_t argument = DOWNLOADER_ARGUMENT;
    link_stop(rom_clock);
    stop_caches();
    MPU_CTRL = 0;
    BARRIER();
    const uint32_t run_bootloader = WORD_AT(WORD_AT(ROM_API_POINTER) + ROM_RUN_BOOTLOADER_OFFSET);
    __asm__ volatile("str %0, [%1]\n dsb\n isb\n mov sp, %2\n mov r0, %3\n bx %4"
                     :
                     : "r"(GPR16 & ~GPR16_FLEXRAM_BANK_CFG_SEL_MASK), "r"(GPR16_ADDRESS), "r"(ROM_STACK),
                       "r"(&argument), "r"(run_bootloader)
                     : "r0", "memory");
    __builtin_unreachable();
}

#endif
