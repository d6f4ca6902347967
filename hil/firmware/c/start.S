/* Start-up on QEMU's RISC-V virt board, whose loader has cleared memory. */
    .section .text.start, "ax"
    .global _start, paint_stack, stack_bottom, stack_top
_start:
    la sp, stack_top
    call paint_stack
    call main
    tail finish

/* Fills the stack below its caller with ones. */
paint_stack:
    la t0, stack_bottom
    li t1, -1
1:  sd t1, (t0)
    addi t0, t0, 8
    bltu t0, sp, 1b
    ret

    .bss
    .balign 16
stack_bottom:
    .space 131072
stack_top:
