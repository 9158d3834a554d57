/* Loaded into RAM by the ROM's serial downloader; programs the boot flash through the ROM's own driver.
 * Each request is safe to repeat, and is acted on only once all of it has arrived. */
#include "board.h"
#include "chip.h"
#include "flasher.h"

#define FRAME_MAX_PAYLOAD (SECTOR_BYTES + 8)
#define FRAME_PUT(byte) board_put_byte(byte)
#include "frame.h"

#define SAMPLE_CLOCK_OFFSET 0x0C
#define NOISE_BYTES 48 /* this many with no good frame mean that the host is at another baud rate */

typedef struct {
    uint32_t version;
    uint32_t (*init)(uint32_t instance, void *config);
    uint32_t (*program)(uint32_t instance, void *config, uint32_t offset, const void *page);
    void *erase_all;
    uint32_t (*erase)(uint32_t instance, void *config, uint32_t offset, uint32_t length);
    uint32_t (*read)(uint32_t instance, void *config, void *to, uint32_t offset, uint32_t length);
    void (*clear_cache)(uint32_t instance);
    void *transfer, *update_lut;
    uint32_t (*get_config)(uint32_t instance, void *config, uint32_t *options);
} nor_driver;

extern uint32_t bss_start[], bss_end[];

static const nor_driver *nor;
static uint32_t config[128];
static frame_receiver receiver;
static struct {
    uint32_t status;
    uint32_t words[SECTOR_BYTES / 4];
} reply;
static uint32_t sector[SECTOR_BYTES / 4];

static uint32_t start_flash(void)
{
    uint32_t options[2] = {FLASH_ROM_OPTION, 0};
    stop_caches(); /* nothing may read ahead into flash while its controller changes */
    nor = (*(const nor_driver *const *const volatile *)ROM_API_POINTER)[4];
    uint32_t status = nor->get_config(FLEXSPI_INSTANCE, config, options);
    ((uint8_t *)config)[SAMPLE_CLOCK_OFFSET] = FLASH_SAMPLE_CLOCK;
    if (!status) status = nor->init(FLEXSPI_INSTANCE, config);
    if (!status) nor->clear_cache(FLEXSPI_INSTANCE);
    SET(CCR, IC, 1); /* the data cache stays off, so it cannot keep old bytes of flash */
    BARRIER();
    return status;
}

static uint32_t read_sector(uint32_t *to, uint32_t offset)
{
    return nor->read(FLEXSPI_INSTANCE, config, to, offset, SECTOR_BYTES);
}

static int is_blank(const uint32_t *words, uint32_t bytes)
{
    uint32_t bits = ~0u;
    for (uint32_t i = 0; i < bytes / 4; i++) bits &= words[i];
    return bits == ~0u;
}

static uint32_t program_sector(uint32_t offset, int erase)
{
    uint32_t status = erase ? nor->erase(FLEXSPI_INSTANCE, config, offset, SECTOR_BYTES) : 0;
    /* Backwards, so that a boot header has its tag only once it is whole. */
    for (int32_t at = SECTOR_BYTES - PAGE_BYTES; at >= 0 && !status; at -= PAGE_BYTES)
        if (!is_blank(sector + at / 4, PAGE_BYTES))
            status = nor->program(FLEXSPI_INSTANCE, config, offset + (uint32_t)at, sector + at / 4);
    if (!status) status = read_sector(reply.words, offset);
    for (uint32_t i = 0; i < SECTOR_BYTES / 4 && !status; i++)
        if (reply.words[i] != sector[i]) status = FLASHER_READ_BACK_DIFFERS;
    return status;
}

/* Replaces the first `length` bytes of a sector, with 0xFF beyond those `given`, and keeps the rest. */
static uint32_t write_sector(uint32_t offset, uint32_t length, const uint8_t *data, uint32_t given)
{
    uint8_t *const bytes = (uint8_t *)sector;
    uint32_t changed = 0;
    const uint32_t status = read_sector(sector, offset);
    if (status) return status;
    const int was_blank = is_blank(sector, SECTOR_BYTES);
    for (uint32_t i = 0; i < length; i++) {
        const uint8_t byte = i < given ? data[i] : 0xFF;
        changed |= bytes[i] ^ byte;
        bytes[i] = byte;
    }
    if (!changed) return 0;
    /* The kept bytes exist only in `sector` now, so a failure is worth a second try. */
    return program_sector(offset, !was_blank) ? program_sector(offset, 1) : 0;
}

static uint32_t checksum_sectors(uint32_t offset, uint32_t length, uint32_t *count)
{
    for (uint32_t at = 0; at < length; at += SECTOR_BYTES) {
        const uint32_t status = read_sector(sector, offset + at);
        if (status) return status;
        reply.words[(*count)++] = frame_crc32(0, sector, length - at < SECTOR_BYTES ? length - at : SECTOR_BYTES);
    }
    return 0;
}

/* Requests about flash start with a sector's offset and a length. `count` is the words in the reply. */
static uint32_t serve_flash(uint32_t kind, uint32_t *count)
{
    const uint32_t *const words = receiver.as.frame.payload;
    const uint32_t offset = words[0], length = words[1];
    if (receiver.length < 8 || offset % SECTOR_BYTES || offset > FLASH_BYTES || length > FLASH_BYTES - offset)
        return FLASHER_BAD_REQUEST;
    if (kind == FLASHER_CHECKSUM && length <= SECTOR_BYTES / 4 * SECTOR_BYTES)
        return checksum_sectors(offset, length, count);
    if (kind == FLASHER_ERASE && length % SECTOR_BYTES == 0)
        return nor->erase(FLEXSPI_INSTANCE, config, offset, length);
    if (kind == FLASHER_WRITE && length <= SECTOR_BYTES)
        return write_sector(offset, length, (const uint8_t *)(words + 2), receiver.length - 8);
    if (kind != FLASHER_READ) return FLASHER_BAD_REQUEST;
    *count = SECTOR_BYTES / 4;
    return read_sector(reply.words, offset);
}

__attribute__((noreturn)) static void start_image(uint32_t entry, uint32_t stack, uint32_t rom_clock)
{
    link_stop(rom_clock);
    nor->clear_cache(FLEXSPI_INSTANCE);
    ICIALLU = 0;
    BARRIER();
    __asm__ volatile("mov sp, %1\n bx %0" ::"r"(entry), "r"(stack));
    __builtin_unreachable();
}

__attribute__((used, noreturn, no_builtin)) void serve(void)
{
    for (uint32_t *word = bss_start; word < bss_end; word++) *word = 0;
    const uint32_t rom_clock = CSCDR1;
    stop_watchdogs();
    OPEN_GATE(OCOTP);
    link_start();
    const uint32_t flash_status = start_flash();
    uint32_t baud_on_trial = 0, noise = 0;
    for (;;) {
        const int byte = board_get_byte();
        if (byte < 0) continue;
        if (frame_feed(&receiver, (uint8_t)byte) != FRAME_READY) {
            if (baud_on_trial && ++noise > NOISE_BYTES) {
                board_set_baud(CONSOLE_BAUD);
                baud_on_trial = 0;
            }
            continue;
        }
        const uint32_t kind = receiver.as.frame.kind, *const words = receiver.as.frame.payload;
        uint32_t count = 0;
        noise = 0;
        reply.status = flash_status;
        if (kind == FLASHER_BAUD) {
            baud_on_trial = 1;
        } else if (kind == FLASHER_HELLO) {
            reply.words[count++] = OCOTP_CFG0;
            reply.words[count++] = OCOTP_CFG1;
        } else if (kind != FLASHER_START && kind != FLASHER_LEAVE && !flash_status) {
            baud_on_trial = 0;
            reply.status = serve_flash(kind, &count);
        }
        frame_reply(&receiver, &reply, 4 + 4 * count);
        if (reply.status) link_note_failure();
        if (kind == FLASHER_BAUD) board_set_baud(words[0]);
        if (kind == FLASHER_START) start_image(words[0], words[1], rom_clock);
        if (kind == FLASHER_LEAVE) enter_downloader(rom_clock);
    }
}

__attribute__((naked, section(".entry"))) void Reset_Handler(void)
{
    __asm__ volatile("cpsid i\n"
                     "ldr r0, =stack_top\n"
                     "mov sp, r0\n"
                     "b serve\n"
                     ".ltorg");
}
