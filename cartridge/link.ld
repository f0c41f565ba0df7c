ENTRY(_start)

MEMORY {
    rom : ORIGIN = 0x08000000, LENGTH = 4K      /* the world's script follows */
    iwram : ORIGIN = 0x03000000, LENGTH = 16K   /* below the save block pointers */
}

SECTIONS {
    .text : { KEEP(*(.header)) *(.text*) *(.rodata*) } > rom
    .bss (NOLOAD) : {
        __bss_start = .;
        KEEP(*(.bss.status))                    /* first, where the oracle looks */
        *(.bss*)
        . = ALIGN(4);
        __bss_end = .;
    } > iwram
    .data : { *(.data*) } > iwram
    /DISCARD/ : { *(.ARM.exidx*) }
}

ASSERT(SIZEOF(.data) == 0, "startup copies no initialised data")
