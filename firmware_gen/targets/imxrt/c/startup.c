/* From the boot ROM's hand-over to main(). All of it runs where the image lies. */
#include "board.h"
#include "chip.h"
#include "start_up.h"

#define TEXT(value) #value
#define EXPANDED(value) TEXT(value)
#define VECTORS 174
#define TCM_SIZE_512K 0xA
#define CLOCK_BUSY                                                                                        \
    (CDHIPR_AHB_PODF_BUSY_MASK | CDHIPR_PERIPH2_CLK_SEL_BUSY_MASK | CDHIPR_PERIPH_CLK_SEL_BUSY_MASK | \
     CDHIPR_ARM_PODF_BUSY_MASK)

void Fault_Handler(void);

const uint32_t board_clock_hz = CORE_HZ;
static uint32_t rom_uart_clock;

__attribute__((section(".vectors"), used)) const void *const vector_table[VECTORS] = {
    stack_top, Reset_Handler, [2 ... VECTORS - 1] = Fault_Handler};

/* The stack lies in FlexRAM, so the banks are dealt out before there is one. */
__attribute__((naked, noreturn)) void Reset_Handler(void)
{
    __asm__ volatile("cpsid i\n"
                     "ldr r0, =" EXPANDED(GPR17_ADDRESS) "\n"
                     "ldr r1, =" EXPANDED(FLEXRAM_BANKS) "\n"
                     "str r1, [r0]\n"
                     "ldr r0, =" EXPANDED(GPR16_ADDRESS) "\n"
                     "ldr r1, [r0]\n"
                     "orr r1, r1, #" EXPANDED(FLEXRAM_FROM_GPR17) "\n"
                     "str r1, [r0]\n"
                     "ldr r0, =" EXPANDED(GPR14_ADDRESS) "\n"
                     "ldr r1, [r0]\n"
                     "movs r2, #" EXPANDED(TCM_SIZE_512K) "\n"
                     "bfi r1, r2, #" EXPANDED(GPR14_CM7_CFGITCMSZ_SHIFT) ", #4\n"
                     "bfi r1, r2, #" EXPANDED(GPR14_CM7_CFGDTCMSZ_SHIFT) ", #4\n"
                     "str r1, [r0]\n"
                     "dsb\n"
                     "isb\n"
                     "ldr r0, =stack_top\n"
                     "mov sp, r0\n"
                     "b start_chip\n"
                     ".ltorg");
}

static void set_voltage(uint32_t step)
{
    SET(DCDC_REG3, TRG, step);
    while (!GET(DCDC_REG0, STS_DC_OK)) {}
}

static void await_dividers(void)
{
    while (CDHIPR & CLOCK_BUSY) {}
}

static void start_core_clock(void)
{
    OPEN_GATE(DCDC);
    if (GET(DCDC_REG3, TRG) < CORE_VOLTAGE_STEP) set_voltage(CORE_VOLTAGE_STEP);

    SET(CBCMR, PERIPH_CLK2_SEL, 1); /* the crystal drives the core while its PLL changes */
    SET(CBCDR, PERIPH_CLK2_PODF, 0);
    await_dividers();
    SET(CBCDR, PERIPH_CLK_SEL, 1);
    await_dividers();

    PLL_ARM = PLL_ARM_BYPASS_MASK | PLL_ARM_POWERDOWN_MASK;
    PLL_ARM = PLL_ARM_BYPASS_MASK | PLL_ARM_ENABLE_MASK | FIELD(PLL_ARM_DIV_SELECT, CORE_PLL_MULTIPLIER);
    while (!GET(PLL_ARM, LOCK)) {}
    SET(PLL_ARM, BYPASS, 0);

    SET(CACRR, ARM_PODF, CORE_ARM_DIVIDER - 1);
    await_dividers();
    SET(CBCDR, AHB_PODF, CORE_AHB_DIVIDER - 1);
    await_dividers();
    SET(CBCDR, IPG_PODF, CORE_IPG_DIVIDER - 1);
    SET(CBCMR, PRE_PERIPH_CLK_SEL, 3);
    SET(CBCDR, PERIPH_CLK_SEL, 0);
    await_dividers();

    set_voltage(CORE_VOLTAGE_STEP); /* lowered only once the clock is */
    SET(CLPCR, LPM, 0);             /* WFI leaves the clocks on, so that a debugger can reach a halted core */
}

/* The core reads ahead, and such a read of absent memory can hang the bus (Arm erratum 1013783).
   So the first region closes everything, and the others open what exists. */
static void start_mpu(void)
{
    static const uint32_t regions[16][2] = {MPU_REGIONS};
    stop_caches(); /* whatever started the image may have left them on, under other rules */
    MPU_CTRL = 0;
    for (uint32_t i = 0; i < 16; i++) {
        MPU_RBAR = regions[i][0] | MPU_RBAR_VALID_MASK | i;
        MPU_RASR = regions[i][1];
    }
    MPU_CTRL = MPU_CTRL_ENABLE_MASK | MPU_CTRL_HFNMIENA_MASK | MPU_CTRL_PRIVDEFENA_MASK;
    BARRIER();
}

static void start_caches(void)
{
    SET(CCR, IC, 1);
    BARRIER();
    for (uint32_t way = 0; way < CACHE_WAYS; way++)
        for (uint32_t set = 0; set < CACHE_SETS; set++) DCISW = way << 30 | set << 5;
    BARRIER();
    SET(CCR, DC, 1);
    BARRIER();
}

static void start_cycle_counter(void)
{
    SET(DEMCR, TRCENA, 1);
    DWT_LAR = DWT_UNLOCK_KEY;
    DWT_CYCCNT = 0;
    SET(DWT_CTRL, CYCCNTENA, 1);
}

/* Apart from start_chip(), so that no use of the FPU can move ahead of enabling it. */
__attribute__((noinline, noreturn)) static void run(void)
{
    const uint32_t uart_clock = CSCDR1;
    stop_watchdogs();
    start_core_clock();
    link_start();
    start_mpu();
    start_caches();
    fill_ram();
    rom_uart_clock = uart_clock;
    start_cycle_counter();
    main();
    uart_drain();
    for (;;) __asm__ volatile("wfi");
}

__attribute__((used, noreturn)) void start_chip(void)
{
    VTOR = (uint32_t)vector_table;
    CPACR |= CPACR_CP10_MASK | CPACR_CP11_MASK;
    BARRIER();
    run();
}

int board_is_virtual(void) { return CPUID == VIRTUAL_CPUID; }

void board_enter_downloader(void) { enter_downloader(rom_uart_clock); }
