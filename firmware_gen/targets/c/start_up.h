/* What every start-up needs of firmware.ld.j2's symbols. */
#ifndef START_UP_H
#define START_UP_H

#include <stdint.h>

typedef struct {
    uint32_t *start, *end;
    const uint32_t *source; /* null: fill with zeros */
} ram_section;

extern const ram_section ram_sections_start[], ram_sections_end[];
extern char stack_top[];
void Reset_Handler(void);

/* It calls no library function, since that may lie in what it has yet to fill. */
__attribute__((no_builtin)) static void fill_ram(void)
{
    for (const ram_section *section = ram_sections_start; section < ram_sections_end; section++) {
        uint32_t *word = section->start, *const end = section->end;
        const uint32_t *source = section->source;
        if (source)
            while (word < end) *word++ = *source++;
        else
            while (word < end) *word++ = 0;
    }
    __asm__ volatile("dsb\n isb" ::: "memory"); /* some of it is code */
}

#endif
