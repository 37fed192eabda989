/* Flash at 0 and RAM at 0x20000000. The link defines ram_bytes. Nothing may need a .data. */
SECTIONS {
    .text 0 : { KEEP(*(.vectors)) *(.text*) *(.rodata*) }
    .ARM.exidx : { *(.ARM.exidx*) }
    .data : { *(.data*) }
    .bss 0x20000000 (NOLOAD) : { bss_start = .; *(.bss*) . = ALIGN(4); bss_end = .; }
    stack_top = 0x20000000 + ram_bytes;
}
ASSERT(SIZEOF(.data) == 0, "there is initialised data in RAM")
ASSERT(bss_end + 2048 <= stack_top, "RAM is full")
