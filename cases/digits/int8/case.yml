# A second case, digits/int8+small, which the report sets beside this one.
variants:
  small: {optimize: flash, boards: [qemu-m4], platforms: []}
