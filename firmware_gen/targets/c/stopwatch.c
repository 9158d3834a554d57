/* The least application: time one inference and print its cycles in hexadecimal. */
#include "board.h"
#include "model.h"

int main(void)
{
    model_init();
    const uint32_t start = board_cycles();
    model_run();
    const uint32_t cycles = board_cycles() - start;
    for (int shift = 28; shift >= 0; shift -= 4) board_put_byte((uint8_t)"0123456789abcdef"[cycles >> shift & 15]);
    board_put_byte('\n');
    return 0;
}
