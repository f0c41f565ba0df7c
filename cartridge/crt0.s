@ Power-on: the cartridge header, the stacks and the interrupt handler.
    .section .header, "ax"
    .arm
    .global _start
_start:
    b reset
    .space 188              @ the rest of the header; the packer fills it in, with no logo

reset:
    msr cpsr_c, #0x12       @ IRQ mode
    ldr sp, =0x03007FA0
    msr cpsr_c, #0x1F       @ system mode
    ldr sp, =0x03007F00
    ldr r0, =__bss_start
    ldr r1, =__bss_end
    mov r2, #0
1:  cmp r0, r1
    strlo r2, [r0], #4
    blo 1b
    ldr r0, =0x03007FFC
    adr r1, interrupt
    str r1, [r0]
    ldr r0, =main
    bx r0

@ VBlank is the only interrupt. Acknowledge it to the hardware and to the BIOS.
interrupt:
    mov r1, #1
    ldr r0, =0x04000202
    strh r1, [r0]
    ldr r0, =0x03007FF8
    strh r1, [r0]
    bx lr
