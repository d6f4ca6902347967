/* The firmware lives in the 4 MiB of XRAM. DDR stands for the BAR and for the hosts' memory. */
MEMORY { DDR : ORIGIN = 0x3c, LENGTH = 4  XRAM : ORIGIN = 0xfe800000, LENGTH = 4M - 4K }
ENTRY(_start)

SECTIONS
{
  /* QEMU copies a device tree to address zero at each reset, unless an image leaves it no room.
     Neither a window nor a host's queue uses this word. */
  .blocker : { LONG(0) } > DDR
  .text : { KEEP(*(.text.start)) *(.text .text.*) } > XRAM
  .rodata : ALIGN(16) { *(.rodata .rodata.*) } > XRAM
  .data : ALIGN(16) { *(.data .data.* .got) } > XRAM
  .bss (NOLOAD) : ALIGN(16) { _bss_start = .; *(.bss .bss.*) . = ALIGN(16); _bss_end = .; } > XRAM
  .stack (NOLOAD) : { . += 256K; _stack_top = .; } > XRAM
  /DISCARD/ : { *(.eh_frame .eh_frame_hdr) }
}
