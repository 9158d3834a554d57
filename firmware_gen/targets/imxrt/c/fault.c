/* Every exception ends here: one line on the console, then a halt. */
#include "board.h"
#include "chip.h"

static void print_value(const char *name, uint32_t value)
{
    board_print(name);
    for (int shift = 28; shift >= 0; shift -= 4) board_put_byte((uint8_t)"0123456789abcdef"[value >> shift & 15]);
}

__attribute__((used, noreturn)) void report_fault(uint32_t pc, uint32_t lr, uint32_t exception, int has_frame)
{
    const uint32_t status = CFSR;
    uint32_t address = 0;
    if (status & CFSR_MMARVALID_MASK) address = MMFAR;
    if (status & CFSR_BFARVALID_MASK) address = BFAR;

    link_start(); /* the fault may have come before the console, or at another baud rate */
    board_print("\r\nFAULT: ");
    board_print(!has_frame ? "StackOverflow" : exception == 3 ? "HardFault" : "UnexpectedException");
    print_value(" pc=0x", pc);
    print_value(" lr=0x", lr);
    print_value(" cfsr=0x", status);
    print_value(" address=0x", address);
    board_print("\r\n");
    uart_drain();
    for (;;) __asm__ volatile("wfi");
}

/* The stack is lowest in DTCM, so an overflow faults instead of damaging data. It leaves no frame to read. */
__attribute__((naked)) void Fault_Handler(void)
{
    __asm__ volatile("movs r0, #0\n"
                     "movs r1, #0\n"
                     "movs r3, #0\n"
                     "ldr r2, =stack_bottom\n"
                     "cmp sp, r2\n"
                     "blo 1f\n"
                     "ldr r0, [sp, #24]\n"
                     "ldr r1, [sp, #20]\n"
                     "movs r3, #1\n"
                     "1: ldr r2, =stack_top\n"
                     "mov sp, r2\n"
                     "mrs r2, ipsr\n"
                     "b report_fault\n"
                     ".ltorg");
}
