/* IMAGE_START follows the boot header, which is joined on afterwards. */
ENTRY(Reset_Handler)
PHDRS { all PT_LOAD; }
SECTIONS
{
    . = IMAGE_START;
    .text : { KEEP(*(.entry)) *(.text*) *(.rodata*) . = ALIGN(4); } :all
    .bss (NOLOAD) : { bss_start = .; *(.bss*) . = ALIGN(8); bss_end = .; }
    stack_top = bss_end + 8K; /* the ROM's driver runs on it too */
    /DISCARD/ : { *(.ARM.exidx*) *(.ARM.extab*) }
}
