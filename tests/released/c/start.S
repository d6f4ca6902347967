/* Start-up on QEMU's RISC-V virt board, whose loader has cleared memory. */
    .section .text.start, "ax"
    .global _start
_start:
    la sp, stack_top
    call main
    tail finish

    .bss
    .balign 16
    .space 65536
stack_top:
