/* The flasher's link when the host has only USB, for which we have no driver. The host leaves its requests
 * in RAM through the ROM's downloader, and fetches the replies once the flasher has gone back to it. */
#include "board.h"
#include "chip.h"

#define FRAME_MAX_PAYLOAD 0
#define FRAME_PUT(byte) board_put_byte(byte)
#include "frame.h"

typedef struct {
    uint32_t length, crc;
    uint8_t bytes[];
} mailbox;

#define REQUESTS ((const mailbox *)MAILBOX_REQUESTS)
#define REPLIES ((mailbox *)MAILBOX_REPLIES)

static uint32_t taken, length;

/* All of the requests are served or none, so that a later write cannot follow one that was lost. */
void link_start(void)
{
    stop_caches();
    REPLIES->length = 0;
    if (REQUESTS->length <= MAILBOX_BYTES && frame_crc32(0, REQUESTS->bytes, REQUESTS->length) == REQUESTS->crc)
        length = REQUESTS->length;
}

void link_stop(uint32_t rom_clock) { (void)rom_clock; }
void link_note_failure(void) { length = taken; }
void board_set_baud(uint32_t baud) { (void)baud; }

int board_get_byte(void)
{
    if (taken == length) enter_downloader(0);
    return REQUESTS->bytes[taken++];
}

void board_put_byte(uint8_t byte)
{
    if (REPLIES->length < MAILBOX_BYTES) REPLIES->bytes[REPLIES->length++] = byte;
}
